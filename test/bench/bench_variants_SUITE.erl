%% Other shapes of data, other clusters, and calls from Elixir.
-module(bench_variants_SUITE).

-export([all/0, shapes/1, members/1, partisan/1, elixir/1]).

-define(LARGE_VALUE, 100000).

all() -> [shapes, members, partisan, elixir].

shapes(_Config) ->
    Rows = bench:rows() div 10,
    Random = fun bench_rows:row/1,
    Valued = fun(Value) -> fun(Id) -> {Key, Bytes} = Random(Id), {Key, Value(Id, Bytes)} end end,
    Map = fun(Id, <<Name:10/binary, Token/binary>>) -> #{id => Id, name => Name, token => Token, roles => [admin]} end,
    Large = fun(Id, _) -> element(1, rand:bytes_s(?LARGE_VALUE, rand:seed_s(exsss, Id))) end,
    %% Rank k comes up in proportion to 1/k.
    Zipf = fun(Id) -> Random(trunc(math:pow(Rows, erlang:phash2(Id, 1 bsl 24) / (1 bsl 24)))) end,
    shape("10-byte values", Rows, #{}, Valued(fun(_, <<Short:10/binary, _/binary>>) -> Short end)),
    shape("100 kB values", max(10, Rows div 200), #{}, Valued(Large)),
    shape("Maps as values", Rows, #{}, Valued(Map)),
    shape("Sequential keys", Rows, #{}, fun(Id) -> {<<Id:128>>, element(2, Random(Id))} end),
    shape("Zipfian keys", Rows, #{}, Zipf),
    shape("`storage => memory`", Rows, #{storage => memory}, Random).

shape(Label, Count, Options, Row) ->
    Note = "A tenth of the rows (fewer of 100 kB) are queued and awaited, then read twice. mnesia is always on disk.",
    Compared = #{peers => [bench_mnesia], note => Note},
    Rows = [
        Compared#{key => put, label => Label ++ ", puts", unit => per_second},
        Compared#{key => first, label => Label ++ ", first `read`", unit => seconds},
        Compared#{key => again, label => Label ++ ", `read` again", unit => seconds}
    ],
    bench:compare(Rows, fun(Store) ->
        bench_trial:empty(Store, 1, Options, fun([Node]) ->
            bench_trial:on(Node, Store, fun(Table) ->
                %% A persistent term is neither copied to the timed process nor collected.
                persistent_term:put(?MODULE, lists:map(Row, lists:seq(1, Count))),
                Each = fun(Fun) -> lists:foreach(Fun, persistent_term:get(?MODULE)) end,
                {Put, Read} = {fun Store:put_async/3, fun Store:read/2},
                Puts = fun() -> Each(fun({Key, Value}) -> ok = Put(Table, Key, Value) end), Store:await(Table) end,
                Reads = fun() -> Each(fun({Key, Value}) -> Value = Read(Table, Key) end) end,
                [Putting, First, Again] = [bench_timing:seconds(Work) / Count || Work <- [Puts, Reads, Reads]],
                #{put => 1 / Putting, first => First, again => Again}
            end)
        end)
    end).

members(_Config) -> [cluster(disterl, Count, "") || Count <- [3, 5, 9]].

partisan(_Config) -> cluster(partisan, 3, " over Partisan").

%% The trials share a cluster, and each writes the same keys again.
cluster(Transport, Count, Over) ->
    bench_trial:connected(Transport, Count, #{}, fun([First | _] = Nodes) ->
        Fills = bench:trials(fun() -> bench_work:replicate(bench_sexton, Nodes, bench:rows() div 20) end),
        Puts = bench:trials(fun() -> bench_work:puts(bench_sexton, First, put_all, 64, 0) end),
        ok = bench_trial:check(bench_sexton, Nodes, [{1, lists:max([bench:rows() div 20 | bench:pick(calls, Puts)])}]),
        Row = fun(What) -> #{label => lists:concat([Count, " members", Over, ", ", What]), unit => per_second} end,
        bench:bound(Row("until all hold a twentieth of the rows"), Fills),
        bench:bound(Row("`w => all`, 64 callers"), bench:pick(rate, Puts))
    end).

%% The module is compiled beside the others, where the nodes find it. It calls nothing of Elixir's own.
elixir(_Config) ->
    Ebin = filename:dirname(code:which(?MODULE)),
    case sexton_os:run(Ebin, [], ["elixir", "--version"]) of
        {0, _} ->
            Sexton = filename:dirname(code:which(sexton)),
            Source = sexton_os:source("test/bench/bench_elixir.ex"),
            sexton_os:succeed(Ebin, [], ["elixirc", "--warnings-as-errors", "-pa", Sexton, Source]),
            bench:compare('Elixir.BenchElixir', elixir_rows(), fun elixir_trial/1);
        _ ->
            {skip, "no elixir on PATH runs on this Erlang/OTP"}
    end.

elixir_rows() ->
    Note = "A tenth of the rows, by `{db, table}`. Elixir gives keyword lists and a struct, and Erlang maps.",
    [
        #{key => Key, label => "From Elixir, " ++ Label, unit => Unit, peers => [bench_erlang], note => Note}
     || {Key, Label, Unit} <- [
            {queued, "`apply_async` then `await`", per_second},
            {durable, "durable `put`, 1 caller", per_second},
            {read, "`read`", seconds},
            {fold, "`fold`, rows", per_second}
        ]
    ].

elixir_trial(Side) ->
    Count = max(1, bench:rows() div 10),
    bench_trial:empty(bench_sexton, 1, #{tables => [rows]}, fun([Node]) ->
        Figures = bench_trial:on(Node, Side, fun(Table) ->
            {Put, Block} = {fun Side:put_async/3, bench_rows:block(1, Count)},
            Queuing = bench_timing:seconds(fun() ->
                ok = bench_rows:each(fun(Key, Value) -> Put(Table, Key, Value) end, Block),
                Side:await(Table)
            end),
            Read = bench_work:reads(Side, Table, lists:seq(1, Count)),
            {Folding, Count} = bench_timing:timed(fun() -> Side:fold(Table, fun(_, _, Sum) -> Sum + 1 end, 0) end),
            #{queued => Count / Queuing, read => Read, fold => Count / Folding}
        end),
        #{calls := Calls, rate := Durable} = bench_work:puts(Side, Node, put, 1, Count),
        ok = bench_trial:check(Side, [Node], [{1, Count + Calls}]),
        Figures#{durable => Durable}
    end).
