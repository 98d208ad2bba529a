"""An upstream that caches prompts as Anthropic does, and a conversation that grows at it."""

from tests.meter.rig import deciding, whole
from tests.meter.samples import CLAUDE, MESSAGES, message

DOLLAR = 10**9
BYTES_PER_TOKEN = 4
TOOLS = " ".join(map(str, range(10_000, 16_666)))


class CachedConversation:
    """It begins at about 60,000 tokens, which cost $0.23 to write to the cache and $0.02 to read."""

    def __init__(self, rig, run, words_a_step=80):
        self._words_a_step = words_a_step
        self.run, self._cached_tokens, self._text = run, 0, "word " * 40_000
        rig.upstream.counter = lambda body: len(body) // BYTES_PER_TOKEN
        deciding(rig, self._reply)

    def _reply(self, seen):
        tokens = len(seen.body) // BYTES_PER_TOKEN
        cached, self._cached_tokens = min(tokens, self._cached_tokens), tokens
        usage = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": tokens - cached}
        return whole(message(input_tokens=0, output_tokens=100, **usage))

    def forget(self):
        self._cached_tokens = 0

    async def step(self):
        self._text += "more " * self._words_a_step
        block = {"type": "text", "text": self._text, "cache_control": {"type": "ephemeral"}}
        body = {
            "model": CLAUDE,
            "max_tokens": 32_000,
            "messages": [{"role": "user", "content": [block]}],
            "tools": [{"name": "shell", "description": TOOLS, "input_schema": {}}],
            # As in Claude Code's requests, something that changes comes after the tools.
            "diagnostics": {"previous_message_id": f"msg_{len(self._text)}"},
        }
        reply = await self.run.send(MESSAGES, body)
        await self.run.rig.settled()
        return reply.status

    async def until_refused(self):
        while (status := await self.step()) == 200:
            pass
        assert status == 402

    async def spent(self):
        return sum(call.cost_nanos or 0 for call in await self.run.calls())
