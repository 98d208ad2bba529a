"""Answer a fenced agent's DNS questions as they would be answered outside, and remember what it was told.

A name that the fence blocks is never looked up. It gets a stand-in address of its own, so that a connection
to it can be reported by name.
"""

import asyncio
import ipaddress
import re
import socket
from contextlib import suppress

from cachetools import LRUCache
from dnslib import CNAME, QTYPE, RCODE, RR, A, DNSError, DNSLabelError, DNSRecord

from supervisor.runs.fence import resolver
from supervisor.runs.fence.rules import Rules, is_this_machine

MAX_NAMES = 20_000
MAX_NAMES_AT_AN_ADDRESS = 100
TTL_S = 60
PLAIN_UDP_BYTES = 512
# This network is reserved for benchmarks, so no real host is in it.
_STAND_INS = ipaddress.ip_network("198.18.0.0/15")
_NAME = re.compile(r"(?=.{1,253}$)[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)


class DnsServer:
    """Behind a forward proxy, a name may mean something though this machine cannot look it up."""

    def __init__(self, rules: Rules, is_behind_proxy: bool) -> None:
        self._rules, self._is_behind_proxy = rules, is_behind_proxy
        self._stand_ins: LRUCache[str, str] = LRUCache(MAX_NAMES)
        self._names: LRUCache[str, list[str]] = LRUCache(2 * MAX_NAMES)
        self._given = 0
        self._own = socket.gethostname().lower()

    def names_at(self, address: str) -> list[str]:
        """The names that resolved to an address, the latest first. An unknown address is its own name."""
        return self._names.get(address, [address])

    def is_stand_in(self, address: str) -> bool:
        return any(self._stand_ins.get(name) == address for name in self.names_at(address))

    async def answer(self, packet: bytes, is_datagram: bool) -> bytes | None:
        """The reply to a DNS packet, or None if the packet is not a query."""
        try:
            question = DNSRecord.parse(packet)
            if question.header.qr or len(question.questions) != 1:
                return None
            reply = question.reply()
            await self._fill(reply)
            room = max([PLAIN_UDP_BYTES, *(each.rclass for each in question.ar if each.rtype == QTYPE.OPT)])
            return bytes(
                reply.truncate().pack() if is_datagram and len(reply.pack()) > room else reply.pack()
            )
        except (DNSError, DNSLabelError, UnicodeError, RecursionError):
            return None

    async def _fill(self, reply: DNSRecord) -> None:
        name, kind = b".".join(reply.q.qname.label).decode("latin-1").lower(), reply.q.qtype
        if not _NAME.fullmatch(name) or name.endswith(".invalid"):
            reply.header.rcode = RCODE.NXDOMAIN
            return
        is_ours = name == self._own or is_this_machine(name)
        is_open = not is_ours and self._rules.may_look_up(name)
        try:
            if kind == QTYPE.A and is_open:
                await self._add_real_addresses(reply, name)
            elif kind == QTYPE.A:
                self._add(reply, name, ["127.0.0.1" if is_ours else self._stand_in(name)])
            elif is_open and kind != QTYPE.AAAA:
                # The fence's network has no IPv6.
                theirs = await resolver.query(reply.q)
                reply.header.rcode, reply.rr, reply.auth = theirs.header.rcode, theirs.rr, theirs.auth
        except OSError as error:
            is_unknown = isinstance(error, socket.gaierror) and error.errno != socket.EAI_AGAIN
            reply.header.rcode = RCODE.NXDOMAIN if is_unknown else RCODE.SERVFAIL

    async def _add_real_addresses(self, reply: DNSRecord, name: str) -> None:
        wait_s = resolver.QUICK_WAIT_S if self._is_behind_proxy else resolver.WAIT_S
        try:
            canonical, addresses = await resolver.look_up(name, wait_s)
        except OSError:
            if not self._is_behind_proxy:
                raise
            canonical, addresses = name, []
        if canonical.lower() != name and _NAME.fullmatch(canonical):
            reply.add_answer(RR(reply.q.qname, QTYPE.CNAME, rdata=CNAME(canonical), ttl=TTL_S))
        self._add(reply, name, [each for each in addresses if ":" not in each] or [self._stand_in(name)])

    def _add(self, reply: DNSRecord, name: str, addresses: list[str]) -> None:
        owner = reply.rr[0].rdata.label if reply.rr else reply.q.qname
        for address in addresses:
            others = [each for each in self._names.get(address, ()) if each != name]
            self._names[address] = [name, *others][:MAX_NAMES_AT_AN_ADDRESS]
            reply.add_answer(RR(owner, QTYPE.A, rdata=A(address), ttl=TTL_S))

    def _stand_in(self, name: str) -> str:
        if name not in self._stand_ins:
            self._stand_ins[name] = str(_STAND_INS[1 + self._given % (_STAND_INS.num_addresses - 2)])
            self._names.pop(self._stand_ins[name], None)
            self._given += 1
        return self._stand_ins[name]

    async def over_tcp(self, agent: tuple[asyncio.StreamReader, asyncio.StreamWriter]) -> None:
        """Serve DNS over TCP, which a client uses when an answer did not fit into a datagram."""
        with suppress(EOFError):
            while answer := await self.answer(await resolver.read_framed(agent[0]), is_datagram=False):
                agent[1].write(resolver.framed(answer))
                await agent[1].drain()
