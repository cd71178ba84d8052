# Where kustomize finds images in KubeRay's kinds.
images:
- {kind: RayJob, path: spec/rayClusterSpec/headGroupSpec/template/spec/containers/image}
- {kind: RayJob, path: spec/rayClusterSpec/workerGroupSpecs/template/spec/containers/image}
- {kind: RayCluster, path: spec/headGroupSpec/template/spec/containers/image}
- {kind: RayCluster, path: spec/workerGroupSpecs/template/spec/containers/image}
