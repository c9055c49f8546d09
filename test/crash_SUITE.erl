%% `kill -9' at random moments, on one, two or all of three loaded nodes.
-module(crash_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_cluster, [db/2, db/3, on/2]).
-import(sexton_random, [shuffled/1]).

-include("sexton_cluster_suite.hrl").

-define(BALLAST, <<"ballast">>).

all() -> [kills_lose_nothing_and_bring_nothing_back].

kills_lose_nothing_and_bring_nothing_back() -> [{timetrap, {minutes, sexton_case:quick_or_long(5, 90)}}].

kills_lose_nothing_and_bring_nothing_back(Config) ->
    [First | _] = Nodes = ?config(nodes, Config),
    rand:seed(exsss, sexton_case:quick_or_long(1, os:system_time())),
    %% The process that controls a node crashes if a call meets the kill.
    ok = logger:set_module_level([gen_server, proc_lib], none),
    sexton_cluster:found(Nodes, options()),
    %% So that a bootstrap lasts long enough to be interrupted.
    on(First, fun(Db) -> fill(Db, ?BALLAST, 1000, fun(_) -> {set, crypto:strong_rand_bytes(4000)} end) end),
    Model = sexton_load:new(),
    Kinds = lists:append(lists:duplicate(sexton_case:quick_or_long(2, 50), [writes, sweep, bootstrap, erasure])),
    Rounds = [round(Kind, Number, Model, shuffled(Nodes)) || {Number, Kind} <- lists:enumerate(Kinds)],
    ok = logger:unset_module_level([gen_server, proc_lib]),
    sexton_cluster:reclaimed(Nodes),
    sexton_load:check(Model, Nodes),
    #{puts := Puts, deletes := Deletes} = Totals = sexton_load:totals(Model),
    ?assert(Puts > 0 andalso Deletes > 0),
    Tally = maps:map(fun(_, Alike) -> length(Alike) end, maps:groups_from_list(fun(Round) -> Round end, Rounds)),
    ct:pal("~b rounds: ~w~n~w", [length(Rounds), Tally, Totals]).

%% Says what it interrupted, as far as can be told from outside.
round(Kind, Number, Model, [Subject | _] = Nodes) ->
    ct:log("Round ~b: ~w on ~w", [Number, Kind, Subject]),
    Realm = <<"secret of round ", (integer_to_binary(Number))/binary, ".">>,
    prepare(Kind, Subject, Realm),
    Writers = sexton_load:start(Model, [Node || Node <- Nodes ++ Nodes, {Kind, Node} =/= {bootstrap, Subject}], 0),
    timer:sleep(rand:uniform(200)),
    Kind =:= bootstrap andalso open(Subject, Nodes),
    Job = sexton_case:in_background(fun() -> try work(Kind, Subject, Realm) catch exit:_ -> killed end end),
    timer:sleep(rand:uniform(window(Kind))),
    Moment = case is_process_alive(element(1, Job)) of true -> during; false -> 'after' end,
    Victims = lists:usort(lists:sublist(shuffled([Subject | Nodes]), max(1, rand:uniform(6) - 2))),
    in_parallel(fun sexton_nodes:kill/1, Victims),
    in_parallel(fun(Node) -> sexton_cluster:boot(Node), open(Node, Nodes) end, Victims),
    sexton_load:stop(Writers),
    Answer = sexton_case:result(Job),
    sexton_cluster:until_members(Nodes),
    sexton_load:check(Model, Nodes),
    conclude(Kind, Answer, Nodes, Realm),
    ?assertEqual([{1000, []} || _ <- Nodes], [on(Node, fun ballast_and_strays/1) || Node <- Nodes]),
    {Moment, Kind}.

%% Milliseconds, about as long as the work takes.
window(sweep) -> 40;
window(_) -> 200.

prepare(sweep, Node, Realm) ->
    on(Node, fun(Db) -> [fill(Db, Realm, 10000, fun(_) -> Op end) || Op <- [{set, 1}, clear]] end);
prepare(erasure, Node, Realm) ->
    on(Node, fun(Db) -> fill(Db, Realm, 500, fun(_) -> {set, Realm} end) end);
prepare(bootstrap, Node, _Realm) ->
    %% A wiped disk takes with it whatever no other member holds.
    ok = db(Node, sync),
    sexton_cluster:wipe(Node);
prepare(writes, _Node, _Realm) ->
    ok.

work(writes, Node, Realm) ->
    on(Node, fun(Db) -> fill(Db, Realm, 30000, fun(_) -> clear end) end);
work(sweep, Node, _Realm) ->
    _ = db(Node, sync),
    db(Node, reclaim);
work(bootstrap, Node, _Realm) ->
    db(Node, await_ready, [60000]);
work(erasure, Node, Realm) ->
    erase(Node, Realm).

conclude(erasure, Answer, [Node | _] = Nodes, Realm) ->
    Began = Answer =/= killed orelse lists:any(fun(#{id := Id}) -> Id =:= erlang:md5(Realm) end, db(Node, erasures)),
    ?assertEqual([if Began -> 0; true -> 500 end || _ <- Nodes], [count(Each, Realm) || Each <- Nodes]),
    ?assertMatch({ok, _}, erase(Node, Realm)),
    ?assertEqual([], lists:append([sexton_files:files_holding(Realm, sexton_cluster:dir(Each)) || Each <- Nodes]));
conclude(_Kind, _Answer, Nodes, Realm) ->
    ?assertEqual([0 || _ <- Nodes], [count(Node, Realm) || Node <- Nodes]).

erase(Node, Realm) ->
    on(Node, fun(Db) -> sexton:erase(Db, [{{Db, t}, Realm}], #{id => erlang:md5(Realm), timeout => 120000}) end).

%%% Helpers

%% Without compression, so that an erased value would show in the files.
options() ->
    (sexton_load:options())#{compression => none, reclaim_interval => 500}.

open(Node, Nodes) ->
    sexton_cluster:open(Node, (options())#{members => Nodes}).

fill(Db, Realm, Count, Op) ->
    [ok = sexton:apply_async({Db, t}, Realm, <<N:32>>, Op(N)) || N <- lists:seq(1, Count)],
    ok = sexton:await({Db, t}, #{timeout => infinity}).

count(Node, Realm) ->
    on(Node, fun(Db) -> count_rows(Db, Realm) end).

count_rows(Db, Realm) ->
    {ok, Count} = sexton:fold({Db, t}, Realm, <<>>, infinity, fun(_, Rows) -> Rows + 1 end, 0),
    Count.

ballast_and_strays(Db) ->
    {count_rows(Db, ?BALLAST), sexton:strays(Db)}.

in_parallel(Fun, Items) ->
    lists:foreach(fun sexton_case:result/1, [sexton_case:in_background(fun() -> Fun(Item) end) || Item <- Items]).
