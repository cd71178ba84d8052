apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rayjob.yaml
- raycluster.yaml
- monitoring.yaml
configurations:
- images.yaml
