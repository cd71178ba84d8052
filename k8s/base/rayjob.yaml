# Made by k8s/render.py.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: graphfill
  labels:
    app.kubernetes.io/name: graphfill
    app.kubernetes.io/instance: graphfill
spec:
  entrypoint: graphfill train s3://BUCKET/graph --out s3://BUCKET/run --workers 2
  submissionMode: HTTPMode
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: '0'
        object-store-memory: '2147483648'
      template:
        metadata:
          labels:
            app.kubernetes.io/name: graphfill
            app.kubernetes.io/instance: graphfill
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                - matchExpressions:
                  - key: cloud.google.com/gke-spot
                    operator: NotIn
                    values:
                    - 'true'
                  - key: cloud.google.com/gke-preemptible
                    operator: NotIn
                    values:
                    - 'true'
                  - key: eks.amazonaws.com/capacityType
                    operator: NotIn
                    values:
                    - SPOT
                  - key: karpenter.sh/capacity-type
                    operator: NotIn
                    values:
                    - spot
                  - key: kubernetes.azure.com/scalesetpriority
                    operator: NotIn
                    values:
                    - spot
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            seccompProfile:
              type: RuntimeDefault
          containers:
          - name: ray-head
            image: graphfill
            env:
            - name: RAY_USAGE_STATS_ENABLED
              value: '0'
            - name: GRAPHFILL_CPUS
              value: '4'
            - name: GRAPHFILL_CACHE_DIR
              value: /cache
            - name: GRAPHFILL_CACHE_SIZE
              value: 53687091200B
            - name: GRAPHFILL_METRICS_PORT
              value: '9400'
            - name: GRAPHFILL_METRICS_HOST
              value: 0.0.0.0
            envFrom:
            - secretRef:
                name: graphfill-bucket
            resources:
              requests:
                cpu: '2'
                memory: 16Gi
              limits:
                cpu: '2'
                memory: 16Gi
            volumeMounts:
            - name: shm
              mountPath: /dev/shm
            - name: cache
              mountPath: /cache
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
          volumes:
          - name: shm
            emptyDir:
              medium: Memory
              sizeLimit: '4294967296'
          - name: cache
            emptyDir:
              sizeLimit: 100Gi
    workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams:
        object-store-memory: '2147483648'
      template:
        metadata:
          labels:
            app.kubernetes.io/name: graphfill
            app.kubernetes.io/instance: graphfill
        spec:
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            seccompProfile:
              type: RuntimeDefault
          containers:
          - name: ray-worker
            image: graphfill
            env:
            - name: RAY_USAGE_STATS_ENABLED
              value: '0'
            - name: GRAPHFILL_CPUS
              value: '4'
            - name: GRAPHFILL_CACHE_DIR
              value: /cache
            - name: GRAPHFILL_CACHE_SIZE
              value: 53687091200B
            - name: GRAPHFILL_METRICS_PORT
              value: '9400'
            - name: GRAPHFILL_METRICS_HOST
              value: 0.0.0.0
            envFrom:
            - secretRef:
                name: graphfill-bucket
            ports:
            - name: graphfill
              containerPort: 9400
            resources:
              requests:
                cpu: '4'
                memory: 16Gi
              limits:
                cpu: '4'
                memory: 16Gi
            volumeMounts:
            - name: shm
              mountPath: /dev/shm
            - name: cache
              mountPath: /cache
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
          volumes:
          - name: shm
            emptyDir:
              medium: Memory
              sizeLimit: '4294967296'
          - name: cache
            emptyDir:
              sizeLimit: 100Gi
