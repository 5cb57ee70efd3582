apiVersion: v2
name: truenear
description: Exact vector search on a GPU
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
