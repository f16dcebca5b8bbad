apiVersion: v2
name: lango
description: A policy-as-code gateway between AI agents and payment MCP servers
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
