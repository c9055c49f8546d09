%% More work than a database can take, and readers that take none. Each case offers several times the
%% memory that it allows.
-module(overload_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [applier/1]).
-import(sexton_cluster, [on/2]).
-import(sexton_nodes, [call/2, call/4, until/1]).

-define(OPTIONS, #{memory_budget => 16 * ?MIB, tables => #{t => #{}, count => #{crdt => g_counter}}}).
-define(WRITERS, 10000).

-define(MINUTES, 5).
-define(NODES, 2).
%% Memory that one case freed would hide the next one's growth.
-define(FRESH_NODES, true).
-include("sexton_cluster_suite.hrl").

all() ->
    [
        ten_thousand_writers,
        ten_thousand_writers_that_do_not_wait,
        callers_that_time_out_leave_nothing_behind,
        a_stopped_peer,
        a_peer_that_reads_no_frames,
        a_subscriber_that_reads_nothing
    ].

%%% Writers

ten_thousand_writers(Config) ->
    Value = crypto:strong_rand_bytes(30000),
    Write = fun(Db, N) ->
        Writes = [{{Db, t}, ?R, <<(N rem 100)>>, {set, Value}}, {{Db, count}, ?R, ?K, {inc, 1}}],
        sexton:apply_many(Writes, #{timeout => if N rem 10 =:= 0 -> 1; true -> infinity end})
    end,
    {Results, Applied} = stampede(Config, Write),
    ?assertEqual([ok, {error, timeout}], lists:usort(Results)),
    ?assert(Applied >= length([ok || ok <- Results])).

ten_thousand_writers_that_do_not_wait(Config) ->
    Value = crypto:strong_rand_bytes(30000),
    Write = fun(Db, N) ->
        ok = sexton:apply_async({Db, t}, ?R, <<(N rem 100)>>, {set, Value}),
        ok = sexton:apply_async({Db, count}, ?R, ?K, {inc, 1}),
        sexton:await({Db, t}, #{timeout => infinity})
    end,
    {Results, Applied} = stampede(Config, Write),
    ?assertEqual({[ok], ?WRITERS}, {lists:usort(Results), Applied}).

%% The applier stands still until every writer has come, as it would behind a stalled disk.
stampede(Config, Write) ->
    Node = alone(Config),
    bounded(Node, 140 * ?MIB, fun() ->
        on(Node, fun(Db) ->
            ok = sys:suspend(applier(Db)),
            Writers = [sexton_case:in_background(fun() -> Write(Db, N) end) || N <- lists:seq(1, ?WRITERS)],
            [until(fun() -> is_at_rest(Pid) end) || {Pid, _} <- Writers],
            ok = sys:resume(applier(Db)),
            Results = [receive {'DOWN', _, _, _, {returned, Result}} -> Result end || _ <- Writers],
            {ok, {Applied, _}} = sexton:read({Db, count}, ?R, ?K),
            {Results, Applied}
        end)
    end).

is_at_rest(Pid) ->
    lists:member(process_info(Pid, status), [undefined, {status, waiting}]).

callers_that_time_out_leave_nothing_behind(Config) ->
    Node = alone(Config),
    bounded(Node, 32 * ?MIB, fun() ->
        on(Node, fun(Db) ->
            ok = sys:suspend(applier(Db)),
            repeat(1000000, fun(_) -> {error, timeout} = sexton:put({Db, t}, ?R, ?K, 1, #{timeout => 0}) end),
            repeat(1000000, fun(_) -> {error, timeout} = sexton:await({Db, t}, #{timeout => 0}) end),
            ok = sys:resume(applier(Db))
        end)
    end),
    sexton_cluster:write(Node, k, 1).

%%% Readers

%% Its socket fills, and then the distribution buffer.
a_stopped_peer(Config) ->
    [A, B] = pair(Config),
    Signal = fun(Name, OsPid) -> "" = os:cmd(["kill -", Name, " ", OsPid]) end,
    OsPid = call(B, os, getpid, []),
    Signal("STOP", OsPid),
    try flood_without(A, B) after Signal("CONT", OsPid) end,
    ?assertEqual(101, sexton_cluster:converged([A, B])).

a_peer_that_reads_no_frames(Config) ->
    [A, B] = pair(Config),
    Sync = on(B, fun(Db) -> whereis(sexton_registry:process(Db, sync)) end),
    ok = call(B, sys, suspend, [Sync]),
    bounded(B, 32 * ?MIB, fun() -> flood_without(A, B) end),
    ok = call(B, sys, resume, [Sync]),
    ?assertEqual(101, sexton_cluster:converged([A, B])).

flood_without(Node, Absent) ->
    bounded(Node, 100 * ?MIB, fun() -> flood(Node, 3000, 100000) end),
    ?assertEqual({error, {no_quorum, [Absent]}}, sexton_cluster:write(Node, k, 1, #{w => all, timeout => 100})).

a_subscriber_that_reads_nothing(Config) ->
    Node = alone(Config),
    [
        begin
            Pid = sexton_cluster:idle_subscriber(Node),
            bounded(Node, 200 * ?MIB, fun() -> flood(Node, Count, Bytes) end),
            Last = fun() -> element(3, lists:last(element(2, process_info(Pid, messages)))) end,
            until(fun() -> call(Node, fun() -> Last() =:= reset end) end),
            call(Node, erlang, exit, [Pid, kill])
        end
     || {Count, Bytes} <- [{500000, 10}, {6000, 100000}]
    ].

%%% Helpers

alone(Config) ->
    [Node | _] = ?config(nodes, Config),
    sexton_cluster:open(Node, ?OPTIONS),
    Node.

pair(Config) ->
    Nodes = ?config(nodes, Config),
    sexton_cluster:found(Nodes, ?OPTIONS),
    Nodes.

flood(Node, Count, Bytes) ->
    ok = on(Node, fun(Db) ->
        Op = {set, binary:copy(<<7>>, Bytes)},
        repeat(Count, fun(N) -> ok = sexton:apply_async({Db, t}, ?R, <<(N rem 100)>>, Op) end),
        sexton:await({Db, t}, #{timeout => infinity})
    end).

repeat(0, _Fun) -> ok;
repeat(Count, Fun) -> Fun(Count), repeat(Count - 1, Fun).

%% While `Fun' runs, the node's resident memory grows by no more than `Allowance', and no mailbox grows long.
bounded(Node, Allowance, Fun) ->
    Watcher = call(Node, fun() -> spawn(fun() -> watch(0) end) end),
    Before = call(Node, sexton_usage, reset_peak_memory, []),
    Result = Fun(),
    Growth = call(Node, sexton_usage, peak_memory, []) - Before,
    Longest = call(Node, fun() -> Watcher ! self(), receive {longest, Length} -> Length end end),
    ct:log("Grew by ~b MiB. The longest mailbox held ~b.", [Growth div ?MIB, Longest]),
    ?assert(Growth =< Allowance, {grew_by_mib, Growth div ?MIB}),
    ?assert(Longest =< 2 * ?WRITERS, {mailbox, Longest}),
    Result.

watch(Longest) ->
    Lengths = [Length || Pid <- processes(), {_, Length} <- [process_info(Pid, message_queue_len)]],
    receive
        Asker -> Asker ! {longest, lists:max([Longest | Lengths])}
    after 100 -> watch(lists:max([Longest | Lengths]))
    end.
