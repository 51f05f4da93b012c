apiVersion: v2
name: cache
description: One Valkey server that keeps nothing on disk
version: 1.0.0
