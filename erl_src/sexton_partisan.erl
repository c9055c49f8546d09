%% @private Partisan as a transport, through the calls that versions 5 and 6 share.
%% Partisan makes the connections: Sexton reaches only the nodes that have joined its cluster.
-module(sexton_partisan).
-behaviour(sexton_transport).

-export([address/0, send/3, watch/0, peers/0]).

%% The two versions announce membership differently, and forget their subscribers when they restart.
-define(POLL, 250).

-spec address() -> node().
address() ->
    partisan:node().

-spec send(node(), atom(), term()) -> ok | unreachable.
send(Node, Name, Message) ->
    try partisan:is_connected(Node) andalso partisan:forward_message(Node, Name, Message, #{}) of
        ok -> ok;
        _ -> unreachable
    catch
        _:_ -> unreachable
    end.

-spec watch() -> ok.
watch() ->
    {ok, _} = timer:send_interval(?POLL, poll),
    ok.

-spec peers() -> {ok, [node()], [node()]} | unavailable.
peers() ->
    try
        {ok, [_ | _] = Listed} = partisan_peer_service:members(),
        {ok, partisan:nodes(), Listed}
    catch
        _:_ -> unavailable
    end.
