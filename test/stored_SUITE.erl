%% Directories that an earlier build wrote, which every later one must open and read whole.
%%
%% Each is a group of two. Member `b' stopped early, so `a' holds every kind of row for it. Never write
%% one again: for a new format, add another with `STORE=/absolute/path' in the environment of this suite.
-module(stored_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_cluster, [db/2, db/3, on/2]).
-import(sexton_nodes, [until/1]).

-define(NODES, 2).
-include("sexton_cluster_suite.hrl").

-define(A_THOUSAND_YEARS, (1000 * ?YEAR)).
-define(OVERWRITES, 500).

all() -> [the_committed_directories_are_read_whole, a_fresh_directory_is_read_whole].

the_committed_directories_are_read_whole(Config) ->
    Stored = filelib:wildcard(sexton_os:source("test/stored/format-*")),
    ?assertNotEqual([], Stored),
    [read_whole(Dir, ?config(nodes, Config)) || Dir <- Stored].

a_fresh_directory_is_read_whole(Config) ->
    Dir = os:getenv("STORE", sexton_cluster:dir(fresh)),
    write(Dir, ?config(nodes, Config)),
    read_whole(Dir, ?config(nodes, Config)).

%% For each type: the writes that both members have, those that only `a' has, and the value.
crdts() ->
    Set = {[{add, x}, {add, <<"y">>}], [{add, binary:copy(<<"z">>, 200)}, {rmv, x}]},
    Map = {[{put, x, 1}, {put, <<"y">>, {2}}], [{rmv, x}]},
    [
        {lww_register, {[{set, old}], [{set, #{text => <<"é"/utf8>>, n => [1.5, 1 bsl 70]}}]},
            #{text => <<"é"/utf8>>, n => [1.5, 1 bsl 70]}},
        {mv_register, {[{set, old}], [{set, <<"new">>}]}, [<<"new">>]},
        {max_register, {[{set, 1}], [{set, 7}, {set, 3}]}, 7},
        {min_register, {[{set, 1}], [{set, -7}, {set, 3}]}, -7},
        {g_counter, {[{inc, 1}], [{inc, 1 bsl 40}]}, 1 bsl 40 + 1},
        {pn_counter, {[{inc, 1}], [{inc, -3}]}, -2},
        {g_set, {[{add, x}], [{add, {y}}]}, [x, {y}]}
    ] ++
        [{Crdt, Set, [<<"y">>, binary:copy(<<"z">>, 200)]} || Crdt <- [two_p_set, aw_set, rw_set]] ++
        [{Crdt, Map, #{<<"y">> => [{2}]}} || Crdt <- [aw_map, rw_map]] ++
        [{Crdt, {[enable], [disable, enable]}, true} || Crdt <- [ew_flag, dw_flag]].

%%% Writing

write(Dir, [A, B] = Nodes) ->
    Tables = maps:from_list([{Crdt, #{crdt => Crdt}} || {Crdt, _, _} <- crdts()]),
    Declared = #{members => [a, b], tables => Tables#{t => #{}, versioned => #{versions => #{budget => 1 bsl 30}}}},
    %% Two members that declare one name differently leave the later one's write as a stray.
    sexton_cluster:isolate(A),
    [
        begin
            open(Node, Nodes, Declared),
            on(Node, fun(Db) -> apply_each(table(Db, contested, #{crdt => Crdt}), ?K, [Op]) end)
        end
     || {Node, Crdt, Op} <- [{B, g_counter, {inc, 1}}, {A, lww_register, {set, stray}}]
    ],
    sexton_cluster:heal(),
    sexton_cluster:connect(Nodes),
    sexton_cluster:until_status(Nodes, #{strays => 1}),
    on(A, fun write_for_both/1),
    sexton_cluster:close(A),
    open(A, Nodes, #{}),
    until(fun() -> db(A, sync) =:= ok andalso {ok, #{retired => 1}} =:= db(A, retire) end),
    [ok = db(Node, sync) || Node <- Nodes],
    sexton_cluster:reclaimed(Nodes),
    sexton_cluster:close(B),
    on(A, fun write_alone/1),
    sexton_cluster:close(A),
    [keep(sexton_cluster:dir(Node), filename:join(Dir, name(Node, Nodes))) || Node <- Nodes].

write_for_both(Db) ->
    [apply_each({Db, Crdt}, Key, Ops) || {Crdt, {Ops, _}, _} <- crdts(), Key <- [?K, <<"ranged">>]],
    [apply_each({Db, Table}, Key, [{set, 0}]) || Table <- [t, versioned], Key <- [?K, <<"deleted">>, <<"erased">>]],
    {ok, _} = sexton:erase(Db, [{{Db, Table}, ?R, <<"erased">>} || Table <- [t, versioned]], #{id => {done, 1}}),
    ok = sexton:snapshot(Db, shared).

write_alone(Db) ->
    [apply_each({Db, Crdt}, ?K, Ops) || {Crdt, {_, Ops}, _} <- crdts()],
    [ok = sexton:delete_range({Db, Crdt}, ?R, <<"r">>, <<"s">>) || {Crdt, _, _} <- crdts()],
    [apply_each({Db, Table}, <<"deleted">>, [clear]) || Table <- [t, versioned]],
    ok = sexton:put({Db, t}, ?R, <<"expired">>, 1, #{ttl => 1}),
    ok = sexton:put(table(Db, expiring, #{ttl => ?A_THOUSAND_YEARS}), ?R, ?K, lasting),
    apply_each({Db, versioned}, ?K, [{set, 1}]),
    ok = sexton:snapshot(Db, {own, 1}),
    apply_each({Db, t}, ?K, [{set, <<N:800>>} || N <- lists:seq(1, ?OVERWRITES)]),
    %% So short a history has been condensed, and what follows is too little to be.
    until(fun() -> map_get(history, sexton:status(Db)) < ?OVERWRITES div 2 end),
    apply_each({Db, versioned}, ?K, [{set, 2}]),
    {error, {waiting_for, _, _}} = sexton:erase(Db, [{{Db, t}, <<"other">>}], #{id => begun, timeout => 0}).

table(Db, Name, Options) ->
    {ok, Table} = sexton:open_table(Db, Name, Options),
    Table.

apply_each(Table, Key, Ops) ->
    [ok = sexton:apply(Table, ?R, Key, Op) || Op <- Ops].

%% RocksDB's text files are no part of the data.
keep(From, To) ->
    sexton_files:copy_dir(From, To),
    [ok = file:delete(filename:join(To, File)) || File <- filelib:wildcard("{LOG,OPTIONS}*", To)].

%%% Reading

read_whole(Dir, [A, B] = Nodes) ->
    [sexton_files:copy_dir(filename:join(Dir, name(Node, Nodes)), sexton_cluster:dir(Node)) || Node <- Nodes],
    sexton_cluster:connect(Nodes),
    open(A, Nodes, #{}),
    ?assertMatch(
        #{tombstones := Tombstones, history := History, erasures := #{begun := _}, members := #{a := _, b := _}} when
            Tombstones > 14 andalso History > 0,
        db(A, status)
    ),
    ?assertEqual([2, 1, 0], on(A, fun versions/1)),
    on(A, fun assert_contents/1),
    %% The rejoin reads the history, and the sweep the tombstones.
    open(B, Nodes, #{}),
    until(fun() -> db(A, sync) =:= ok end),
    [on(Node, fun assert_contents/1) || Node <- Nodes],
    [ok = db(A, release_snapshot, [Name]) || Name <- db(A, snapshots)],
    sexton_cluster:reclaimed(Nodes),
    sexton_cluster:until_status(Nodes, #{erasures => #{}}),
    sexton_cluster:eventually([2], fun() -> on(A, fun versions/1) end),
    lists:foreach(fun sexton_cluster:wipe/1, Nodes).

assert_contents(Db) ->
    Rows = fun(Table, Options) -> sexton_case:pairs(sexton:range({Db, Table}, ?R, <<>>, infinity, Options)) end,
    Others = [{t, <<?OVERWRITES:800>>}, {versioned, 2}, {expiring, lasting}, {contested, 1}],
    Expected = lists:sort([{Table, [{?K, Value}]} || {Table, Value} <- [{C, V} || {C, _, V} <- crdts()] ++ Others]),
    ?assertEqual(Expected, [{Table, Rows(Table, #{})} || Table <- sexton:tables(Db)]),
    ?assertEqual(
        [{shared, [{<<"deleted">>, 0}, {?K, 0}]}, {{own, 1}, [{?K, 1}]}],
        [{Name, Rows(versioned, #{snapshot => Name})} || Name <- sexton:snapshots(Db)]
    ),
    ?assertMatch(#{versions := #{budget := 1 bsl 30}}, sexton:info({Db, versioned})),
    ?assertMatch(#{ttl := ?A_THOUSAND_YEARS}, sexton:info({Db, expiring})),
    ?assertMatch([#{table := contested, realm := ?R, key := ?K, op := {set, stray}}], sexton:strays(Db)),
    Receipts = maps:from_list([{Id, Receipt} || #{id := Id} = Receipt <- sexton:erasures(Db)]),
    ?assertMatch(#{{done, 1} := #{members := #{a := _, b := _}, waiting_for := []}, begun := _}, Receipts).

versions(Db) ->
    {ok, Versions} = sexton:versions({Db, versioned}, ?R, ?K),
    [Value || {{value, Value}, _} <- Versions].

%%% Members

name(Node, [First, _]) ->
    if Node =:= First -> a; true -> b end.

open(Node, Nodes, Options) ->
    sexton_cluster:open(Node, Options#{member_name => name(Node, Nodes)}).
