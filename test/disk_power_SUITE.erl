%% Power cuts on real RocksDB: what was not synced is thrown away, at random moments under load.
-module(disk_power_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_cluster, [open/2, found/2, db/2, write/3, read/2, origin/1, converged/1, reclaimed/1]).
-import(sexton_disk, [cut_power/2]).
-import(sexton_random, [pick/1]).

-include("sexton_disk_suite.hrl").

-define(DURABLE, [{#{}, durable}]).

all() ->
    [
        only_what_was_synced_survives,
        just_after_opening_and_closing,
        just_after_an_erasure,
        a_lone_member,
        three_members,
        three_buffered
    ].

%% This also shows that the cuts of the other cases do throw something away.
only_what_was_synced_survives(Config) ->
    [A | _] = ?config(nodes, Config),
    Options = #{durability => buffered, compaction_interval => infinity, reclaim_interval => infinity},
    open(A, Options),
    write(A, synced, 1),
    {ok, _} = db(A, compact),
    write(A, killed, 2),
    sexton_cluster:restart(A, Options),
    write(A, unsynced, 3),
    cut_power([A], all),
    open(A, Options),
    ?assertEqual(#{synced => 1, killed => 2}, sexton_cluster:rows(A)).

just_after_opening_and_closing(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, #{}),
    Origin = origin(A),
    cut_power([A], all),
    open(A, #{durability => buffered}),
    write(A, k, 1),
    sexton_cluster:close(A),
    cut_power([A], all),
    open(A, #{}),
    ?assertEqual({Origin, {ok, 1}}, {origin(A), read(A, k)}).

%% A file whose removal had not been synced would come back.
just_after_an_erasure(Config) ->
    [A | _] = Nodes = ?config(nodes, Config),
    Options = #{compression => none},
    Holders = fun() -> [sexton_files:files_holding(<<"forget-me">>, sexton_cluster:dir(Node)) || Node <- Nodes] end,
    found(Nodes, Options),
    [ok = sexton_cluster:write(A, Key, Key, #{w => all}) || Key <- [kept, 'forget-me']],
    ?assertNot(lists:member([], Holders())),
    {ok, _} = sexton_cluster:on(A, fun(Db) -> sexton:erase(Db, [{{Db, t}, ?R, <<"forget-me">>}]) end),
    cut_power(Nodes, all),
    ?assertEqual([[], [], []], Holders()),
    [open(Node, Options) || Node <- Nodes],
    ?assertEqual([#{kept => kept} || _ <- Nodes], lists:map(fun sexton_cluster:rows/1, Nodes)).

a_lone_member(Config) ->
    [A | _] = ?config(nodes, Config),
    open(A, ?SMALL),
    rounds(sexton_case:quick_or_long(8, 200), [A], ?SMALL, ?DURABLE).

three_members(Config) ->
    found(?config(nodes, Config), ?SMALL),
    rounds(sexton_case:quick_or_long(3, 60), ?config(nodes, Config), ?SMALL, ?DURABLE).

three_buffered(Config) ->
    Options = maps:put(durability, buffered, ?SMALL),
    found(?config(nodes, Config), Options),
    Kinds = [{#{w => 2, timeout => 500}, durable} | lists:duplicate(9, {#{}, buffered})],
    rounds(sexton_case:quick_or_long(3, 60), ?config(nodes, Config), Options, Kinds).

%% A member that had sent or confirmed anything that it then lost would be taken for a restored disk,
%% and get a new origin. One that used an event's id again would come to differ from its peers.
rounds(Count, Nodes, Options, Kinds) ->
    sexton_random:seed(),
    Origins = lists:map(fun sexton_cluster:origin/1, Nodes),
    Round = fun(_, Before) ->
        Load = sexton_disk_load:start(Nodes, Kinds, Before),
        sexton_disk_load:await_answers(Load, rand:uniform(1000)),
        Victims = pick([Nodes, [pick(Nodes)]]),
        lists:foreach(fun sexton_nodes:kill/1, Victims),
        Model = sexton_disk_load:stop(Load),
        cut_power(Victims, pick([all, some])),
        [open(Node, Options) || Node <- Victims],
        [sexton_cluster:eventually(ok, fun() -> db(Node, sync) end) || Node <- Nodes],
        converged(Nodes),
        sexton_disk_load:check(hd(Nodes), Model)
    end,
    Model = lists:foldl(Round, #{}, lists:seq(1, Count)),
    reclaimed(Nodes),
    [sexton_disk_load:check(Node, Model) || Node <- Nodes],
    ?assertEqual([{Origin, []} || Origin <- Origins], [{origin(Node), db(Node, strays)} || Node <- Nodes]).
