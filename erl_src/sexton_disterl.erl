%% @private Erlang distribution as a transport.
-module(sexton_disterl).
-behaviour(sexton_transport).

-export([address/0, send/3, watch/0, peers/0]).

-spec address() -> node().
address() ->
    node().

-spec send(node(), atom(), term()) -> ok | unreachable.
send(Node, Name, Message) ->
    Send = fun() -> erlang:send({Name, Node}, Message, [noconnect]) =:= ok end,
    case Send() orelse (net_kernel:connect_node(Node) =:= true andalso Send()) of
        true -> ok;
        false -> unreachable
    end.

-spec watch() -> ok.
watch() ->
    ok = net_kernel:monitor_nodes(true, [{node_type, all}]).

-spec peers() -> {ok, [node()], []}.
peers() ->
    {ok, nodes(connected), []}.
