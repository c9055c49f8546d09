%% No native call holds a normal scheduler for a millisecond, on any of three members, under each kind of
%% work that the benchmarks measure and with the largest values.
-module(scheduler_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [key/1]).
-import(sexton_cluster, [on/2]).
-import(sexton_nodes, [call/4]).

-define(LIMIT_MICROS, 1000).
%% An interrupt or a page fault is charged to whichever call it meets. A slow call is slow every time.
-define(ATTEMPTS, 4).
-define(LARGEST, (16 bsl 20)).

-define(MINUTES, sexton_case:quick_or_long(3, 20)).
-include("sexton_cluster_suite.hrl").

all() ->
    [
        the_meter_sees_a_slow_call,
        durable_puts,
        queued_writes_and_sweeps,
        batches,
        reads_and_folds,
        values_of_every_size,
        the_largest_values,
        large_sets_and_maps,
        many_tables,
        versions_and_erasure,
        bootstrap_and_reopen,
        the_clock_and_the_planner
    ].

the_meter_sees_a_slow_call(Config) ->
    Slow = fun(Db) ->
        {sexton_table, Native, Id, _, _, _} = sexton_registry:table({Db, t}),
        sexton_nif:watch(Native, lists:duplicate(1000000, Id))
    end,
    ?assertMatch({Micros, watch} when Micros > ?LIMIT_MICROS, longest(native, found(Config), on_first(Slow))).

durable_puts(Config) ->
    Puts = fun(Db, Callers, Options) ->
        Put = fun(N) -> ok = sexton:put({Db, t}, ?R, key(N), rand:bytes(100), Options#{timeout => infinity}) end,
        Running = [sexton_case:in_background(fun() -> each(rows() div 100, Put) end) || _ <- lists:seq(1, Callers)],
        lists:foreach(fun sexton_case:result/1, Running)
    end,
    check(found(Config), on_first(fun(Db) -> Puts(Db, 1, #{}), Puts(Db, 64, #{}), Puts(Db, 64, #{w => all}) end)).

queued_writes_and_sweeps(Config) ->
    check(found(Config), on_first(fun(Db) ->
        {ok, _} = sexton:subscribe({Db, t}),
        fill({Db, t}),
        sexton_case:each_key({Db, t}, rows(), fun(_) -> clear end),
        ok = sexton:sync(Db),
        {ok, _} = sexton:reclaim(Db)
    end)).

batches(Config) ->
    check(found(Config), on_first(fun(Db) ->
        Batch = fun(Size) -> [{{Db, t}, ?R, key(N), {set, rand:bytes(100)}} || N <- lists:seq(1, Size)] end,
        [ok = sexton:apply_many(Batch(Size), #{timeout => infinity}) || Size <- [500, 1000, 1200, 1500, rows()]]
    end)).

reads_and_folds(Config) ->
    check(filled(Config), on_first(fun(Db) ->
        each(2 * rows(), fun(N) -> {_, _} = sexton:read({Db, t}, ?R, key(N)) end),
        {ok, _} = sexton:fold_all({Db, t}, fun(_, Count) -> Count + 1 end, 0),
        {ok, [_ | _]} = sexton:list({Db, t}, ?R)
    end)).

%% The sizes lie on both sides of each point at which a call moves to a dirty scheduler.
values_of_every_size(Config) ->
    Sizes = [10, 1000, 8000, 9000, 100000, 130000, 140000, 250000, 750000, 800000],
    check(found(Config), on_first(fun(Db) -> [round_trips(Db, Bytes) || Bytes <- Sizes] end)).

the_largest_values(Config) ->
    check(found(Config), on_first(fun(Db) -> {ok, _} = sexton:subscribe({Db, t}), round_trips(Db, ?LARGEST) end)).

round_trips(Db, Bytes) ->
    Random = crypto:strong_rand_bytes(Bytes + 1),
    <<_:1, Unaligned:Bytes/binary, _:7>> = Random,
    Map = maps:from_keys(lists:seq(1, min(Bytes, 1 bsl 20) div 16), true),
    [
        begin
            ok = sexton:put({Db, t}, ?R, ?K, Value, #{w => all, timeout => infinity}),
            [{ok, {Value, _}} = sexton:read({Db, t}, ?R, ?K) || _ <- [1, 2]]
        end
     || Value <- [binary:part(Random, 0, Bytes), Unaligned, Map]
    ].

large_sets_and_maps(Config) ->
    check(found(Config), on_first(fun(Db) ->
        [
            begin
                {ok, T} = sexton:open_table(Db, Crdt, #{crdt => Crdt}),
                ok = sexton:apply_batch(T, ?R, ?K, lists:map(Op, lists:seq(1, rows())), #{timeout => infinity}),
                each(100, fun(N) -> ok = sexton:apply(T, ?R, ?K, Op(N), #{timeout => infinity}) end),
                {ok, _} = sexton:read(T, ?R, ?K),
                ok = sexton:delete(T, ?R, ?K, #{timeout => infinity})
            end
         || {Crdt, Op} <- [{aw_set, fun(N) -> {add, N} end}, {rw_map, fun(N) -> {put, N, N} end}]
        ]
    end)).

many_tables(Config) ->
    check(found(Config), on_first(fun(Db) ->
        each(rows() div 100, fun(N) ->
            {ok, T} = sexton:open_table(Db, list_to_atom(lists:concat([t, N]))),
            {ok, _} = sexton:subscribe(T),
            ok = sexton:put(T, ?R, ?K, N)
        end),
        [_ | _] = sexton:tables(Db),
        [_ | _] = sexton:explain(Db)
    end)).

versions_and_erasure(Config) ->
    check(found(Config), on_first(fun(Db) ->
        {ok, T} = sexton:open_table(Db, versioned, #{versions => #{r => 2}, ttl => 60000}),
        fill(T),
        ok = sexton:snapshot(Db, before),
        fill(T),
        each(100, fun(N) -> [{ok, _} = sexton:read(T, ?R, key(N), How) || How <- [#{}, #{snapshot => before}]] end),
        {ok, _} = sexton:plan(T),
        ok = sexton:release_snapshot(Db, before),
        ok = sexton:delete_range(T, ?R, <<>>, key(100)),
        {ok, _} = sexton:erase(Db, [{T, ?R}], #{timeout => infinity})
    end)).

bootstrap_and_reopen(Config) ->
    check(filled(Config), fun([_, B, C] = Nodes) ->
        sexton_cluster:close(B),
        sexton_cluster:wipe(C),
        [sexton_cluster:open(Node, #{members => Nodes}) || Node <- [B, C]],
        ?assertEqual(rows(), sexton_cluster:converged(Nodes))
    end).

the_clock_and_the_planner(Config) ->
    check(found(Config), on_first(fun(Db) ->
        Clock = sexton_hlc:new(),
        each(rows(), fun(_) -> sexton_hlc:now(Clock), sexton:tick({Db, t}) end),
        Numbers = lists:seq(1, rows()),
        Versions = [#{key => key(N rem 100), value => ?K, origin => a, seq => N, vv => #{a => N}} || N <- Numbers],
        #{} = sexton_quorum:plan(#{r => 1, replicas => #{a => #{up => true, vv => #{}, versions => Versions}}}),
        Events = [{N, ?K, N} || N <- Numbers],
        [{ok, _} = sexton_bondy:stability_point([#{?K => 9}], lists:sublist(Events, N), 1 bsl 60) || N <- [999, rows()]]
    end)).

%%% Helpers

rows() ->
    sexton_case:quick_or_long(5000, 100000).

each(Count, Fun) ->
    lists:foreach(Fun, lists:seq(1, Count)).

fill(Table) ->
    sexton_case:each_key(Table, rows(), fun(_) -> {set, crypto:strong_rand_bytes(100)} end).

found(Config) ->
    sexton_cluster:found_three(Config, #{}).

filled(Config) ->
    [First | _] = Nodes = found(Config),
    on(First, fun(Db) -> fill({Db, t}) end),
    Nodes.

on_first(Work) ->
    fun([Node | _]) -> ok = on(Node, fun(Db) -> Work(Db), sexton:sync(Db) end) end.

%% The system monitor's figure is only reported, since it counts the time that other programs take.
check(Nodes, Work) ->
    {Attempts, Native} = attempt(1, Nodes, Work),
    Monitor = [longest(monitor, Nodes, Work) || sexton_case:quick_or_long(false, true)],
    {comment, io_lib:format("native: ~w in attempt ~b; system_monitor: ~w", [Native, Attempts, Monitor])}.

attempt(Number, Nodes, Work) ->
    case longest(native, Nodes, Work) of
        {Micros, Function} = Longest when Micros < ?LIMIT_MICROS, Function =/= none -> {Number, Longest};
        Longest when Number =:= ?ATTEMPTS -> ct:fail({held_a_scheduler, Longest});
        Longest -> ct:log("~w", [Longest]), attempt(Number + 1, Nodes, Work)
    end.

longest(Kind, Nodes, Work) ->
    Meters = [{Node, call(Node, scheduler_meter, start, [Kind])} || Node <- Nodes],
    Work(Nodes),
    lists:max([call(Node, scheduler_meter, stop, [Meter]) || {Node, Meter} <- Meters]).
