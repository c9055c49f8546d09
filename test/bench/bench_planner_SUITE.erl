%% The quorum planner, against the same planner in Erlang.
-module(bench_planner_SUITE).

-export([all/0, planner/1]).

-define(VERSIONS_PER_KEY, 10).

all() -> [planner].

planner(_Config) ->
    Sizes = [max(100000, bench:rows()) div Share || Share <- [100, 10, 1]],
    Times = [{Size, compare(Size)} || Size <- Sizes],
    [growth(From, To) || {From, To} <- lists:zip(lists:droplast(Times), tl(Times))].

compare(Size) ->
    [Ours, Theirs] = bench_trial:bare(1, fun([Node]) -> sexton_nodes:call(Node, fun() -> trials(Size) end) end),
    [_] = lists:usort(bench:pick(digest, Ours ++ Theirs)),
    Note = "Three replicas that list their versions in one order, one a tenth behind; ten versions a key; one pin.",
    Label = ["`sexton_quorum:plan`, ", bench_table:figure(count, Size), " versions"],
    Row = #{label => Label, unit => seconds, peer => "Erlang", target => 10, note => Note},
    bench:ratio(Row, bench:pick(seconds, Ours), bench:pick(seconds, Theirs)),
    bench:pick(seconds, Ours).

growth({Small, Before}, {Large, After}) ->
    [From, To] = [bench_table:figure(count, Size) || Size <- [Small, Large]],
    Label = ["The planner's time from ", From, " to ", To, " versions, against n log n"],
    Row = #{label => Label, unit => times, limit => Large * math:log(Large) / (Small * math:log(Small))},
    bench:bound(Row, lists:zipwith(fun(Short, Long) -> Long / Short end, Before, After)).

%% As a persistent term, the cluster is not copied by garbage collections on either side's clock.
%% The round trip leaves replicas sharing no terms, as if each had sent its own.
trials(Size) ->
    bench_timing:timed(fun() -> persistent_term:put(?MODULE, binary_to_term(term_to_binary(cluster(Size)))) end),
    bench:trials([sexton_quorum, quorum_model], fun(Planner) ->
        Runs = [run(Planner) || _ <- lists:seq(1, max(1, 200000 div Size))],
        (hd(Runs))#{seconds := bench_timing:median(bench:pick(seconds, Runs))}
    end).

%% The plan stays in the process that made it, since a copy would take longer than the plan.
run(Planner) ->
    {_, Figures} = bench_timing:timed(fun() ->
        {Seconds, Plan} = bench_timing:stopwatch(fun() -> Planner:plan(persistent_term:get(?MODULE)) end),
        #{reclaimed := [_ | _]} = Plan,
        #{seconds => Seconds, digest => erlang:phash2(Plan)}
    end),
    Figures.

cluster(Size) ->
    Write = fun(_, {VV, Random}) ->
        {Draw, Next} = rand:uniform_s(1 bsl 40, Random),
        Origin = element(Draw rem 3 + 1, {a, b, c}),
        Seq = map_get(Origin, VV) + 1,
        Key = <<"user:", (integer_to_binary(Draw div 3 rem (Size div ?VERSIONS_PER_KEY)))/binary>>,
        Value = case Seq rem 10 of 0 -> deleted; _ -> <<Draw:256>> end,
        Seen = VV#{Origin := Seq},
        {#{key => Key, value => Value, origin => Origin, seq => Seq, vv => Seen}, {Seen, Next}}
    end,
    {Versions, _} = lists:mapfoldl(Write, {#{a => 0, b => 0, c => 0}, rand:seed_s(exsss, 1)}, lists:seq(1, Size)),
    Frontier = fun(Count) -> map_get(vv, lists:nth(Count, Versions)) end,
    Replica = fun(Count) -> #{up => true, vv => Frontier(Count), versions => lists:sublist(Versions, Count)} end,
    Replicas = #{a => Replica(Size), b => Replica(Size), c => Replica(Size - Size div 10)},
    #{r => 2, pins => [Frontier(Size div 2)], replicas => Replicas}.
