"""The keeper of a component's Kubernetes objects.

Pulumi's Kubernetes provider deletes by name, whatever stands there now and whatever it holds. So each object is
`deleted_with` the keeper, which comes before all of them and deletes only what is ours and may go.
"""
