"""Other tools' transcripts of `codex app-server`: bare frames, or frames wrapped with a direction."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeeper.journal.codex.approvals import KINDS
from turnkeeper.journal.codex.frames import DELTA_EVENTS, Item
from turnkeeper.journal.jsonrpc import RequestId, RpcError
from turnkeeper.journal.records import RECEIVED, SENT
from turnkeeper.redaction import error_excerpt
from turnkeeper.replay.collector import EventCollector
from turnkeeper.replay.formats.content import extract_text
from turnkeeper.replay.times import parse_time
from turnkeeper.replay.turn_builder import TurnBuilder

_NOTIFICATIONS = (
    *("item/", "turn/", "thread/", "hook/", "serverRequest/", "mcpServer/", "account/", "model/"),
    *("skills/", "app/", "remoteControl/", "rawResponse", "codex/event/"),
    *("error", "warning", "configWarning", "deprecationNotice"),
)
_CODEX_REQUESTS = ("item/", "account/chatgptAuthTokens/", "execCommandApproval", "applyPatchApproval", *KINDS)

# As the client sees it.
_FROM_CODEX = {
    **dict.fromkeys(("in", "inbound", "incoming", "recv", "receive", "received", "rx", "stdout"), True),
    **dict.fromkeys(("server", "server_to_client", "server->client", "s2c", "<", "<-"), True),
    **dict.fromkeys(("out", "outbound", "outgoing", "send", "sent", "tx", "stdin"), False),
    **dict.fromkeys(("client", "client_to_server", "client->server", "c2s", ">", "->"), False),
}
_FRAME_KEYS = frozenset({"msg", "message", "frame", "payload", "data", "line", "raw"})


class _Wire(Struct, rename="camel", gc=False):
    pass


class _Scope(_Wire):
    thread_id: str | None = None
    turn_id: str | None = None


class _Head(_Wire):
    """As little of a frame as tells whose it is."""

    id: RequestId | None = None
    method: str | None = None
    params: _Scope | None = None
    emitted_at_ms: Any = None


class _Named(_Wire):
    id: str
    parent_thread_id: str | None = None


class _Body(_Wire):
    thread: _Named | None = None
    turn: _Named | None = None
    item: Raw = Raw()
    input: Any = None
    model: Any = None
    user_agent: str | None = None


class _Details(_Wire):
    params: _Body | None = None
    result: Raw = Raw()
    error: RpcError | None = None


class _Review(_Wire):
    review: str = ""


class _Wrapped(Struct, gc=False):
    dir: str = ""
    direction: str = ""
    ts: Any = None
    time: Any = None
    timestamp: Any = None
    msg: Raw = Raw()
    message: Raw = Raw()
    frame: Raw = Raw()
    payload: Raw = Raw()
    data: Raw = Raw()
    line: Raw = Raw()
    raw: Raw = Raw()


_NO_SCOPE = _Scope()
_decode_head = msgspec.json.Decoder(_Head).decode
_decode_details = msgspec.json.Decoder(_Details).decode
_decode_item = msgspec.json.Decoder(Item).decode
_decode_wrapped = msgspec.json.Decoder(_Wrapped).decode


class BareFrames:
    name = "app-server"

    def __init__(self, collector: EventCollector) -> None:
        self._collector = collector
        # A sub-agent's thread has its parent's builder.
        self._builders: dict[str | None, TurnBuilder] = {}
        self._spawner: TurnBuilder | None = None
        self._version: str | None = None
        self._client_calls: dict[RequestId, tuple[str, TurnBuilder | None]] = {}
        self._codex_calls: dict[RequestId, TurnBuilder] = {}
        self._asked: dict[TurnBuilder, str] = {}
        self._prompt_items: dict[TurnBuilder, str] = {}
        self._hears_client = False

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        method = line.get("method")
        if isinstance(method, str):
            return method.startswith(("initialize", *_NOTIFICATIONS))
        return isinstance(result := line.get("result"), dict) and "id" in line and "userAgent" in result

    def take(self, line: bytes) -> None:
        self._frame(line, None, None)

    def finish(self) -> None:
        for builder in self._builders.values():
            builder.close()

    def _frame(self, frame: bytes, from_codex: bool | None, time: object) -> None:
        head = _decode_head(frame)
        collector = self._collector
        method = head.method
        scope = head.params or _NO_SCOPE
        if method is None and head.id is None:
            collector.pass_over("unknown_record")
            return
        time = head.emitted_at_ms or time
        collector.time = parse_time(time) if time else None
        # Nearly all frames are deltas of a running turn.
        if method in DELTA_EVENTS and from_codex is not False:
            builder = self._builders.get(scope.thread_id)
            if builder and builder.state.turn:
                builder.reducer.feed(RECEIVED + frame)
                return
        if method is None:
            self._reply(frame, head.id or 0, from_codex)
            return
        codex_sends = method.startswith(_CODEX_REQUESTS) if head.id is not None else method != "initialized"
        if head.id is None and codex_sends and not method.startswith(_NOTIFICATIONS):
            collector.pass_over("unknown_record")
        elif from_codex not in (None, codex_sends):
            collector.pass_over("wrong_direction")
        elif codex_sends:
            self._from_codex(frame, method, head.id, scope)
        else:
            self._from_client(frame, method, head.id, scope)

    def _from_client(self, frame: bytes, method: str, rpc_id: RequestId | None, scope: _Scope) -> None:
        self._hears_client = True
        builder = None
        if method == "turn/start":
            builder = self._builder(scope.thread_id, main=True)
            self._asked[builder] = extract_text((_decode_details(frame).params or _Body()).input)
        if rpc_id is not None:
            self._client_calls[rpc_id] = (method, builder)

    def _reply(self, frame: bytes, rpc_id: RequestId, from_codex: bool | None) -> None:
        details = _decode_details(frame)
        if not details.result and not details.error:
            self._collector.pass_over("unknown_record")
        elif not from_codex and rpc_id in self._codex_calls:
            reducer = self._codex_calls.pop(rpc_id).reducer
            reducer.knows_answers = True
            reducer.feed(SENT + frame)
        elif from_codex is False:
            self._collector.pass_over("wrong_direction")
        else:
            self._codex_reply(rpc_id, details)

    def _codex_reply(self, rpc_id: RequestId, details: _Details) -> None:
        method, asker = self._client_calls.pop(rpc_id, ("", None))
        if details.error:
            if asker:
                self._asked.pop(asker, None)
                asker.notice("codex_refused", error_excerpt(f"{method}: {details.error.message}"))
            return
        result = msgspec.json.decode(details.result, type=_Body | None) or _Body()
        if result.user_agent:
            self._version = result.user_agent.partition("/")[2].partition(" ")[0]
        if result.thread and isinstance(result.model, str):
            self._builder(result.thread.id, main=not result.thread.parent_thread_id).model = result.model

    def _from_codex(self, frame: bytes, method: str, rpc_id: RequestId | None, scope: _Scope) -> None:
        body = _Body()
        if method in ("thread/started", "turn/started", "turn/completed", "item/started", "item/completed"):
            body = _decode_details(frame).params or body
        if body.thread:
            self._builder(body.thread.id, main=not body.thread.parent_thread_id)
            return
        builder = self._builder(scope.thread_id)
        builder.reducer.knows_answers |= self._hears_client
        own = scope.thread_id == builder.thread_id
        turn_id = body.turn.id if body.turn else scope.turn_id
        if own and method == "turn/started":
            builder.start(turn_id)
            return
        if body.item and self._told_as_prompt(builder, body.item, turn_id, own):
            return
        is_work = method.startswith(("item/", "turn/", "error")) or rpc_id is not None
        if own and is_work and (builder.coming or turn_id not in builder.reducer.turns):
            if builder.coming and builder in self._asked:
                builder.prompt(self._asked.pop(builder))
                self._prompt_items.pop(builder, None)
            if turn_id:
                builder.open(turn_id)
        if rpc_id is not None:
            self._codex_calls[rpc_id] = builder
        builder.reducer.feed(RECEIVED + frame)
        if builder.state.turn and builder.state.turn.outcome:
            builder.close()

    def _told_as_prompt(self, builder: TurnBuilder, raw: Raw, turn_id: str | None, own: bool) -> bool:
        item = _decode_item(raw)
        if item.type in ("collabAgentToolCall", "subAgentActivity"):
            self._spawner = builder
            for thread_id in item.receiver_thread_ids:
                self._builders.setdefault(thread_id, builder)
        elif own and item.type == "enteredReviewMode":
            builder.review(msgspec.json.decode(raw, type=_Review).review, turn_id)
        elif own and item.type == "userMessage":
            # It comes twice: as it starts and as it completes.
            known = self._prompt_items.get(builder)
            if known != item.id and (known is not None or builder.state.turn is None):
                builder.prompt(extract_text(item.content), turn_id)
            self._prompt_items[builder] = item.id
            self._asked.pop(builder, None)
            return True
        return False

    def _builder(self, thread_id: str | None, *, main: bool = False) -> TurnBuilder:
        """Return a thread's builder, making it if need be.

        Codex does not announce a sub-agent's thread, and may speak of it before it names the parent.
        """
        if thread_id not in self._builders:
            parent = None if main or thread_id is None else self._spawner
            self._builders[thread_id] = parent or TurnBuilder(self._collector, thread_id)
        builder = self._builders[thread_id]
        builder.version = self._version
        return builder


class WrappedFrames(BareFrames):
    def __init__(self, collector: EventCollector) -> None:
        super().__init__(collector)
        self._from_codex_by_word: dict[str, bool | None] = {}
        self._kept_by_codex: bool | None = None

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        return ("dir" in line or "direction" in line) and not _FRAME_KEYS.isdisjoint(line)

    def take(self, line: bytes) -> None:
        w = _decode_wrapped(line)
        word = w.dir or w.direction
        frame = bytes(w.msg or w.message or w.frame or w.payload or w.data or w.line or w.raw)
        if not word or frame[:1] != b"{":
            frame = msgspec.json.decode(frame, type=str).encode() if frame[:1] == b'"' else b""
            if not word or frame[:1] != b"{":
                self._collector.pass_over("unknown_record")
                return
        if word not in self._from_codex_by_word:
            self._learn(word, frame)
        self._frame(frame, self._from_codex_by_word[word], w.ts or w.time or w.timestamp)

    def _learn(self, word: str, frame: bytes) -> None:
        inbound = _FROM_CODEX.get(word.lower())
        if self._kept_by_codex is None:
            # Only a client says `initialize`: if that came in, the log was kept on Codex's side.
            self._kept_by_codex = bool(inbound) and _decode_head(frame).method == "initialize"
        self._from_codex_by_word[word] = None if inbound is None else inbound != self._kept_by_codex
