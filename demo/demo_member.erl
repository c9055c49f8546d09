%% What the demo asks of one member. Each function runs its calls on that member's node.
-module(demo_member).

-export([start/3, options/0, call/3, store/3, delete/2, manifest/1, explain/2]).

-define(DB, files).
-define(TABLE, {?DB, files}).
-define(REALM, <<"tree">>).

-spec start(node(), [node()], file:filename()) -> ok.
start(Node, Members, Dir) ->
    %% The stall is shown with `why', so its warning would only repeat it.
    sexton_nodes:start(Node, ["-kernel", "logger_level", "error"]),
    {ok, _} = call(Node, open, [(options())#{dir => filename:join(Dir, Node), members => Members, tables => [files]}]),
    ok.

%% Sweeps come sooner than by default, to keep the demo short.
-spec options() -> #{reclaim_interval := pos_integer()}.
options() ->
    #{reclaim_interval => 1000}.

%% Calls a function of `sexton' whose first argument is the database.
-spec call(node(), atom(), [term()]) -> term().
call(Node, Function, Arguments) ->
    sexton_nodes:call(Node, sexton, Function, [?DB | Arguments]).

-spec store(node(), binary(), [binary()]) -> demo_files:manifest().
store(Node, Root, Names) ->
    Put = fun(Key, Value) -> sexton:put(?TABLE, ?REALM, Key, Value) end,
    sexton_nodes:call(Node, demo_files, store, [Put, Root, Names]).

-spec delete(node(), [binary()]) -> ok.
delete(Node, Keys) ->
    ok = sexton_nodes:call(Node, sexton, apply_many, [[{?TABLE, ?REALM, Key, clear} || Key <- Keys]]).

-spec manifest(node()) -> demo_files:manifest().
manifest(Node) ->
    Add = fun({Key, Value, _}, Found) -> Found#{Key => {byte_size(Value), erlang:md5(Value)}} end,
    {ok, Manifest} = sexton_nodes:call(Node, sexton, fold, [?TABLE, ?REALM, <<>>, infinity, Add, #{}]),
    Manifest.

-spec explain(node(), binary()) -> string().
explain(Node, Key) ->
    sexton_nodes:call(Node, sexton, explain, [?TABLE, ?REALM, Key]).
