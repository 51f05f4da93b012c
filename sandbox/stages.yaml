# What kwok does with the node and its pods. A pod's `sandbox/outcome` annotation or label steers it:
#
#   succeed  a Job's pod ends well at once (the default)
#   hold     a Job's pod keeps running (the default in a namespace whose name ends in -held)
#   fail     a Job's pod ends with code 1 and the text of its `sandbox/message` annotation
#   unready  any pod stays pending
#
# A pod that is deleted goes at once, or after the time in its annotation `sandbox/lingers`, such as `2s`.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: node-joins}
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchExpressions:
      - {key: .status.phase, operator: NotIn, values: [Running]}
  next:
    statusTemplate: |
      phase: Running
      conditions: [{type: Ready, status: "True", reason: Simulated, lastTransitionTime: {{ Now | Quote }}}]
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-starts}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - {key: .status.phase, operator: In, values: [Pending]}
      - key: '.metadata | .annotations["sandbox/outcome"] // .labels["sandbox/outcome"] // "succeed"'
        operator: NotIn
        values: [unready]
  next:
    statusTemplate: |
      {{ $now := Now | Quote }}
      phase: Running
      startTime: {{ $now }}
      podIP: {{ PodIPWith .spec.nodeName false .metadata.uid .metadata.name .metadata.namespace | Quote }}
      conditions:
        - {type: Initialized, status: "True", lastTransitionTime: {{ $now }}}
        - {type: ContainersReady, status: "True", lastTransitionTime: {{ $now }}}
        - {type: Ready, status: "True", lastTransitionTime: {{ $now }}}
      containerStatuses:
      {{ range .spec.containers }}
        - name: {{ .name | Quote }}
          image: {{ .image | Quote }}
          ready: true
          state: {running: {startedAt: {{ $now }}}}
      {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: job-pod-ends}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - {key: .status.phase, operator: In, values: [Running]}
      - {key: ".metadata.ownerReferences.[].kind", operator: In, values: [Job]}
      - key: >-
          .metadata | .annotations["sandbox/outcome"] // .labels["sandbox/outcome"]
          // (if .namespace | endswith("-held") then "hold" else "succeed" end)
        operator: In
        values: [succeed, fail]
  next:
    statusTemplate: |
      {{ $now := Now | Quote }}
      {{ $notes := or .metadata.annotations dict }}
      {{ $labels := or .metadata.labels dict }}
      {{ $fails := eq (or (index $notes "sandbox/outcome") (index $labels "sandbox/outcome") "") "fail" }}
      phase: {{ if $fails }}Failed{{ else }}Succeeded{{ end }}
      conditions:
        - {type: ContainersReady, status: "False", lastTransitionTime: {{ $now }}}
        - {type: Ready, status: "False", lastTransitionTime: {{ $now }}}
      containerStatuses:
      {{ range .spec.containers }}
        - name: {{ .name | Quote }}
          image: {{ .image | Quote }}
          ready: false
          state:
            terminated:
              startedAt: {{ $now }}
              finishedAt: {{ $now }}
              {{ if $fails }}
              exitCode: 1
              reason: Error
              message: {{ or (index $notes "sandbox/message") "simulated failure" | Quote }}
              {{ else }}
              exitCode: 0
              reason: Completed
              {{ end }}
      {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-goes}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: Exists}
  delay:
    durationMilliseconds: 0
    durationFrom: {expressionFrom: '.metadata.annotations["sandbox/lingers"]'}
  next:
    delete: true
