apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
images:
- {name: graphfill, newTag: gpu}
patches:
- target: {kind: RayJob}
  patch: |
    - {op: add, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources/requests/nvidia.com~1gpu, value: "1"}
    - {op: add, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: "1"}
    - op: add
      path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/tolerations
      value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    - op: add
      path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/env/-
      value: {name: GRAPHFILL_DEVICE, value: cuda}
    - op: add
      path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/env/-
      value: {name: GRAPHFILL_DEVICE, value: cuda}
- target: {kind: RayCluster}
  patch: |
    - {op: add, path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/requests/nvidia.com~1gpu, value: "1"}
    - {op: add, path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: "1"}
    - op: add
      path: /spec/workerGroupSpecs/0/template/spec/tolerations
      value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    - op: add
      path: /spec/headGroupSpec/template/spec/containers/0/env/-
      value: {name: GRAPHFILL_DEVICE, value: cuda}
    - op: add
      path: /spec/workerGroupSpecs/0/template/spec/containers/0/env/-
      value: {name: GRAPHFILL_DEVICE, value: cuda}
