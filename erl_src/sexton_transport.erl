%% @doc What Sexton needs from a network. Frames may be lost, doubled or reordered.
-module(sexton_transport).

-export([module/1]).

%% This node's address.
-callback address() -> node().

%% Sends to a registered process, connecting first if need be. It may block.
-callback send(node(), Name :: atom(), Message :: term()) -> ok | unreachable.

%% Has some message sent to the caller when the answer of `peers/0' may have changed.
-callback watch() -> ok.

%% The connected nodes and, if the transport keeps a member list, that list.
-callback peers() -> {ok, Connected :: [node()], Listed :: [node()]} | unavailable.

-spec module(disterl | partisan) -> module().
module(disterl) -> sexton_disterl;
module(partisan) -> sexton_partisan.
