%% @private Sends frames to one peer. Frames that it cannot keep up with are dropped, and sync repairs that.
-module(sexton_link).

-export([start_link/2, send/2]).
-export_type([link/0]).

-include("sexton.hrl").

-type link() :: {pid(), Backlog :: atomics:atomics_ref()}.

-define(MOST_BYTES, (16 bsl 20)).
-define(FRAME_OVERHEAD, 256).
-define(IDLE, 60000).

-spec start_link(sexton_registry:db(), node()) -> link().
start_link(#sexton_db{name = Name, options = #{transport := Kind}}, Node) ->
    Backlog = atomics:new(1, []),
    Transport = sexton_transport:module(Kind),
    Receiver = sexton_registry:process(Name, sync),
    Send = fun(Frame) -> Transport:send(Node, Receiver, {sexton_frame, Transport:address(), Frame}) end,
    {proc_lib:spawn_opt(fun() -> loop(Send, Backlog) end, [link, {priority, high}]), Backlog}.

-spec send(link(), binary()) -> ok.
send({Pid, Backlog}, Frame) ->
    case atomics:add_get(Backlog, 1, weight(Frame)) of
        Bytes when Bytes > ?MOST_BYTES -> atomics:sub(Backlog, 1, weight(Frame));
        _ -> Pid ! Frame, ok
    end.

loop(Send, Backlog) ->
    receive
        Frame ->
            atomics:sub(Backlog, 1, weight(Frame)),
            case Send(Frame) of
                ok -> ok;
                unreachable -> drop_stale(Backlog)
            end,
            loop(Send, Backlog)
    after ?IDLE -> ok
    end.

drop_stale(Backlog) ->
    receive
        Frame ->
            atomics:sub(Backlog, 1, weight(Frame)),
            drop_stale(Backlog)
    after 0 -> ok
    end.

weight(Frame) ->
    byte_size(Frame) + ?FRAME_OVERHEAD.
