"""An agent built on the official ACP package, which calls its model with the official `openai` client."""

import asyncio

import acp
import openai
from acp import schema


def text(words):
    return schema.TextContentBlock(type="text", text=words)


class Agent:
    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, **_):
        return acp.NewSessionResponse(session_id="official")

    async def prompt(self, session_id, prompt, **_):
        async def tell(update):
            await self.client.session_update(session_id=session_id, update=update)

        await tell(schema.AgentThoughtChunk(content=text("Hmm.")))
        await tell(schema.ToolCallStart(tool_call_id="t1", title="Edit a file", kind="edit"))
        reply = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id="t1"),
            options=[schema.PermissionOption(option_id="go", name="Go", kind="allow_once")],
        )
        await tell(schema.AgentMessageChunk(content=text(f"{reply.outcome.option_id}: ")))
        model = openai.AsyncOpenAI()
        messages = [{"role": "user", "content": prompt[0].text}]
        async for chunk in await model.chat.completions.create(model="gpt-5", messages=messages, stream=True):
            await tell(schema.AgentMessageChunk(content=text(chunk.choices[0].delta.content or "")))
        await model.responses.create(model="gpt-5", input="Give this a title.")
        return acp.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
