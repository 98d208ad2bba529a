apiVersion: v2
name: tallygate
description: A gateway that holds a team's coding agents to their budgets.
type: application
version: 2.0.0
appVersion: "2.0.0"
