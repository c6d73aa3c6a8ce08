# A standing cluster for `ray job submit`. See docs/deploy.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rsx
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # Ray places no work here; the driver plans and merges
    template:
      metadata:
        annotations: # evicting the head ends every job
          karpenter.sh/do-not-disrupt: "true"
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      spec:
        restartPolicy: Never
        nodeSelector:
          karpenter.sh/capacity-type: on-demand
        securityContext: &unprivileged
          runAsNonRoot: true
          seccompProfile: { type: RuntimeDefault }
        containers:
          - name: ray-head
            image: &image YOUR_REGISTRY/rsx-ray:YOUR_TAG
            envFrom: &s3
              - secretRef: { name: rsx-s3, optional: true }
            resources:
              requests: { cpu: "4", memory: 16Gi }
              limits: { cpu: "4", memory: 16Gi }
  workerGroupSpecs:
    - groupName: gpu-spot
      replicas: 1
      minReplicas: 1 # 0 saves money, and makes every job wait for a node
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          nodeSelector:
            karpenter.sh/capacity-type: spot
          tolerations:
            - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
          securityContext: *unprivileged
          containers:
            - name: ray-worker
              image: *image
              envFrom: *s3
              resources:
                requests: { cpu: "7", memory: 26Gi, nvidia.com/gpu: "1" }
                limits: { cpu: "7", memory: 26Gi, nvidia.com/gpu: "1" }
