"""Kubernetes objects as entries of a plan. Pulumi's Kubernetes provider applies them; this says what they mean."""
