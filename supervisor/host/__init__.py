"""The host: one engine kept open for long-running agents, jobs and issued keys."""
