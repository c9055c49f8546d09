%% What the multi-node suites share. Nodes outlive a case; each case has a database of its own, with a
%% table `t', and the functions here act on that database.
-module(sexton_cluster).

-export([start/3, stop/1, begin_case/1, end_case/1, end_case_and_stop/1, boot/1]).
-export([isolate/1, heal/0, heal/1, connect/1, shift_clock/2, cut_off/1]).
-export([found/1, found/2, open/2, options/2, close/1, wipe/1, dir/1]).
-export([on/2, db/2, db/3, write/3, write/4, delete/2, read/2, rows/1, fill/3, key/1, origin/1]).
-export([table/3, table/4, read/3, restart/2, traffic/1, split/1, found_three/2, remove_unawares/2]).
-export([eventually/2, until_each/3, until_status/2, until_read/3, until_members/1]).
-export([converged/1, reclaimed/1, rounds_pass/2]).
-export([idle_subscriber/1, start_load/2, stop_load/1, logged/1, stall_events/1]).

-import(sexton_nodes, [call/2, call/4, until/1]).

-include("sexton_test.hrl").

-define(LOOPBACK, {127, 0, 0, 1}).

%%% Nodes

%% For `init_per_suite' or `init_per_group'.
start(Transport, Count, Config) ->
    case Transport =:= partisan andalso code:which(partisan) =:= non_existing of
        true ->
            {skip, "partisan is not on ERL_LIBS"};
        false ->
            Nodes = sexton_nodes:names(Count),
            Ports = maps:from_list([{Node, free_port()} || Transport =:= partisan, Node <- Nodes]),
            Root = ?config(priv_dir, Config),
            persistent_term:put(?MODULE, #{transport => Transport, nodes => Nodes, ports => Ports, root => Root}),
            lists:foreach(fun boot/1, Nodes),
            [{nodes, Nodes} | Config]
    end.

stop(_Config) ->
    lists:foreach(fun sexton_nodes:kill/1, current(nodes)).

begin_case(Config) ->
    Db = list_to_atom("db" ++ integer_to_list(erlang:unique_integer([positive, monotonic]))),
    persistent_term:put(?MODULE, (persistent_term:get(?MODULE))#{db => Db}),
    [boot(Node) || Node <- current(nodes) -- running()],
    heal(),
    [call(Node, sexton_observer, clear, []) || Node <- running()],
    Config.

end_case(Config) ->
    case ?config(tc_status, Config) of
        ok ->
            %% common_test would pass a case whose node crashed on closing.
            try
                lists:foreach(fun(Node) -> wipe(Node), shift_clock(Node, 0) end, running())
            catch
                _:Reason -> {fail, {closing, Reason}}
            end;
        _ ->
            [ct:log("~w~n~p~n~p", [Node, db(Node, status), lists:usort(logged(Node))]) || Node <- running()],
            %% Whatever the case left running must not fail the next one.
            stop(Config)
    end.

end_case_and_stop(Config) ->
    Verdict = end_case(Config),
    stop(Config),
    Verdict.

%% Starts a node, or starts it again. Its database is not opened.
boot(Node) ->
    case current(transport) of
        %% Otherwise `global' would make the connections that Sexton has to make.
        disterl -> sexton_nodes:start(Node, ["-connect_all", "false"]);
        partisan -> sexton_nodes:start_undistributed(Node)
    end,
    ok = call(Node, fun sexton_observer:start/0),
    mend(current(transport), Node).

current(Key) ->
    map_get(Key, persistent_term:get(?MODULE)).

running() ->
    [Node || Node <- current(nodes), whereis(Node) =/= undefined].

free_port() ->
    {ok, Socket} = gen_tcp:listen(0, [{ip, ?LOOPBACK}]),
    {ok, Port} = inet:port(Socket),
    ok = gen_tcp:close(Socket),
    Port.

shift_clock(Node, Millis) ->
    ok = call(Node, sexton_nif, shift_clock, [Millis]).

%%% The network

%% Cuts a node off from all the others until `heal/0'. Under Partisan, that is by stopping Partisan.
isolate(Node) ->
    case current(transport) of
        disterl -> call(Node, ?MODULE, cut_off, [current(nodes) -- [Node]]);
        partisan -> ok = call(Node, application, stop, [partisan])
    end.

%% Runs on the node that is to be cut off. A wrong cookie fails the handshake in both directions.
cut_off(Others) ->
    [erlang:set_cookie(Other, node()) || Other <- Others],
    [until(fun() -> disconnect_node(Other), not net_kernel:connect_node(Other) end) || Other <- Others],
    ok.

%% Cuts each node off from the rest.
split(Nodes) ->
    lists:foreach(fun isolate/1, Nodes),
    %% Each clock is minutes ahead of the one before, and of any earlier split's, so the order in time is certain.
    [shift_clock(Node, 60000 * erlang:unique_integer([positive, monotonic])) || Node <- Nodes].

%% Over Erlang distribution this only allows connections: it makes none.
heal() ->
    heal(running()).

heal(Nodes) ->
    lists:foreach(fun(Node) -> mend(current(transport), Node) end, Nodes).

mend(disterl, Node) ->
    Others = current(nodes) -- [Node],
    call(Node, fun() -> [erlang:set_cookie(Other, erlang:get_cookie()) || Other <- Others] end);
mend(partisan, Node) ->
    has_partisan(Node) orelse start_partisan(Node).

has_partisan(Node) ->
    lists:keymember(partisan, 1, call(Node, application, which_applications, [])).

start_partisan(Node) ->
    Peers = lists:filter(fun has_partisan/1, running()),
    Port = map_get(Node, current(ports)),
    Settings = [
        {name, Node},
        {peer_ip, ?LOOPBACK},
        {listen_addrs, [#{ip => ?LOOPBACK, port => Port}]},
        {connect_disterl, false},
        {connection_interval, 100},
        {periodic_interval, 200}
    ],
    ok = call(Node, application, set_env, [[{partisan, Settings}]]),
    {ok, _} = call(Node, application, ensure_all_started, [partisan]),
    [ok = call(Node, partisan_peer_service, join, [call(Peer, partisan, node_spec, [])]) || Peer <- Peers],
    [until(fun() -> call(From, partisan, is_connected, [To]) end) || Peer <- Peers, {From, To} <- both(Node, Peer)].

both(One, Other) ->
    [{One, Other}, {Other, One}].

%% Partisan's nodes are connected from the start.
connect(Nodes) ->
    [true = call(From, net_kernel, connect_node, [To]) || current(transport) =:= disterl, From <- Nodes, To <- Nodes],
    ok.

%% The bytes that a node has sent and received on its present connections of Erlang distribution.
traffic(Node) ->
    call(Node, fun() ->
        Counts = [inet:getstat(Socket, [recv_oct, send_oct]) || {_, Socket} <- erlang:system_info(dist_ctrl)],
        lists:sum([Bytes || {ok, Directions} <- Counts, {_, Bytes} <- Directions])
    end).

%%% Databases

found(Nodes) ->
    found(Nodes, #{}).

%% Returns once the founders have all confirmed each other.
found(Nodes, Options) ->
    [open(Node, Options#{members => Nodes}) || Node <- Nodes],
    [ok = db(Node, await_ready, [30000]) || Node <- Nodes],
    until_each(Nodes, [], fun out_of_touch/1),
    [ok = db(Node, sync) || Node <- Nodes],
    ok.

found_three(Config, Options) ->
    Nodes = lists:sublist(?config(nodes, Config), 3),
    found(Nodes, Options),
    Nodes.

%% Cuts the third member off for `Meanwhile', and lets it find that it was removed and the others have reclaimed.
remove_unawares([A, B, C], Meanwhile) ->
    isolate(C),
    ok = db(A, leave, [C]),
    Meanwhile(),
    reclaimed([A, B]),
    heal(),
    until_status([C], #{state => removed}).

out_of_touch(Node) ->
    [Name || {Name, #{in_touch := false}} <- maps:to_list(map_get(members, db(Node, status)))].

open(Node, Options) ->
    {ok, _} = db(Node, open, [options(Node, Options)]),
    ok.

options(Node, Options) ->
    Defaults = #{
        dir => dir(Node),
        transport => current(transport),
        tables => #{t => #{}},
        sync_interval => 50,
        compaction_interval => 50,
        reclaim_interval => 100
    },
    maps:merge(Defaults, Options).

close(Node) ->
    ok = db(Node, close).

%% By `kill -9', unless the node is down already.
restart(Node, Options) ->
    sexton_nodes:kill(Node),
    boot(Node),
    open(Node, Options).

wipe(Node) ->
    close(Node),
    _ = file:del_dir_r(dir(Node)),
    ?assertNot(filelib:is_dir(dir(Node))).

%% A node's directory or, for any other atom, a spare one.
dir(Name) ->
    filename:join([current(root), current(db), Name]).

%%% Calls

%% Runs `Fun(Db)' on a node.
on(Node, Fun) ->
    call(Node, erlang, apply, [Fun, [current(db)]]).

db(Node, Function) ->
    db(Node, Function, []).

%% Calls `sexton:Function(Db, Args...)' on a node.
db(Node, Function, Args) ->
    call(Node, sexton, Function, [current(db) | Args]).

table(Node, Function, Args) ->
    table(Node, t, Function, Args).

%% Calls `sexton:Function(Table, Realm, Args...)' on a node.
table(Node, Table, Function, Args) ->
    call(Node, sexton, Function, [{current(db), Table}, ?R | Args]).

write(Node, Key, Value) ->
    ok = write(Node, Key, Value, #{}).

write(Node, Key, Value, Options) ->
    table(Node, put, [key(Key), Value, Options]).

delete(Node, Key) ->
    ok = table(Node, delete, [key(Key)]).

read(Node, Key) ->
    without_time(table(Node, read, [key(Key)])).

read(Node, Key, Options) ->
    without_time(table(Node, read, [key(Key), Options])).

without_time({ok, {Value, _Hlc}}) -> {ok, Value};
without_time(Error) -> Error.

%% For tables whose keys are atoms.
rows(Node) ->
    case table(Node, list, []) of
        {ok, Rows} -> maps:from_list([{binary_to_atom(Key), Value} || {Key, Value, _} <- Rows]);
        Error -> Error
    end.

%% Puts that many incompressible bytes under each of the keys, or deletes them.
fill(Node, Keys, What) ->
    Op = fun() when What =:= clear -> clear; () -> {set, crypto:strong_rand_bytes(What)} end,
    ok = on(Node, fun(Db) ->
        [ok = sexton:apply_async({Db, t}, ?R, key(Key), Op(), #{timeout => 60000}) || Key <- Keys],
        sexton:await({Db, t}, #{timeout => 60000})
    end).

key(Key) when is_atom(Key) -> atom_to_binary(Key);
key(Key) -> iolist_to_binary(io_lib:format("~w", [Key])).

origin(Node) ->
    map_get(origin, db(Node, status)).

%%% Waiting

eventually(Expected, Fun) ->
    until(fun() ->
        Actual = Fun(),
        Actual =:= Expected orelse #{expected => Expected, actual => Actual}
    end).

until_status(Nodes, Expected) ->
    until_each(Nodes, Expected, fun(Node) -> maps:with(maps:keys(Expected), db(Node, status)) end).

until_read(Nodes, Key, Expected) ->
    until_each(Nodes, Expected, fun(Node) -> read(Node, Key) end).

%% Until these, and no others, are the members, and all of them serve.
until_members(Nodes) ->
    until_each(Nodes, lists:sort(Nodes), fun(Node) -> db(Node, members) end),
    until_status(Nodes, #{state => ready}).

until_each(Nodes, Expected, Fun) ->
    eventually([{Node, Expected} || Node <- Nodes], fun() -> [{Node, Fun(Node)} || Node <- Nodes] end).

%% Waits until all hold the same keys, values and timestamps, and returns the number of rows.
converged(Nodes) ->
    until(fun() ->
        case lists:usort([on(Node, fun digest/1) || Node <- Nodes]) of
            [{ok, _}] -> true;
            Digests -> {not_converged, Digests}
        end
    end),
    {ok, {Count, _}} = on(hd(Nodes), fun digest/1),
    Count.

digest(Db) ->
    sexton:fold_all({Db, t}, fun(Row, {Count, Hash}) -> {Count + 1, erlang:phash2({Row, Hash}, 1 bsl 32)} end, {0, 0}).

%% A member with no history has been confirmed by all, so none can still be about to receive a delete.
reclaimed(Nodes) ->
    until_status(Nodes, #{history => 0}),
    until_status(Nodes, #{state => ready, tombstones => 0, history => 0, held_by => []}).

%% To show that something does not happen: lets two members exchange reports for that long.
rounds_pass({Node, Peer}, Millis) ->
    Seen = fun() -> #{members := #{Peer := #{last_seen := At}}} = db(Node, status), At end,
    until(fun() -> is_integer(Seen()) end),
    End = Seen() + Millis,
    until(fun() -> Seen() >= End end).

%%% Subscribers

%% A process that has subscribed to the table, and reads none of its messages.
idle_subscriber(Node) ->
    on(Node, fun(Db) ->
        Caller = self(),
        Pid = spawn(fun() -> Caller ! {self(), sexton:subscribe({Db, t})}, receive after infinity -> ok end end),
        {ok, _} = receive {Pid, Subscribed} -> Subscribed end,
        Pid
    end).

%%% Load

%% Calls `Step(Db, N)' on a node, for N from 1 and without a pause.
start_load(Node, Step) ->
    {Node, on(Node, fun(Db) -> spawn(fun() -> load(fun(N) -> Step(Db, N) end, 1) end) end)}.

%% Returns the number of steps, and fails if one of them did.
stop_load({Node, Pid}) ->
    {ok, Steps} = call(Node, fun() -> Pid ! {stop, self()}, receive {Pid, Result} -> Result end end),
    Steps.

load(Step, N) ->
    try Step(N) of
        _ -> receive {stop, From} -> From ! {self(), {ok, N}} after 0 -> load(Step, N + 1) end
    catch
        _:Reason:Stack ->
            logger:error("The load failed: ~p", [{Reason, Stack}]),
            receive {stop, From} -> From ! {self(), {error, Reason}} end
    end.

%%% What a node has said since the case began

logged(Node) ->
    call(Node, sexton_observer, logged, []).

stall_events(Node) ->
    call(Node, sexton_observer, stall_events, []).
