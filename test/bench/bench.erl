%% The harness behind `make bench'. It runs the suites beside it, and prints their rows as one table.
%%
%% To add rows, add a case to a suite, or a suite to `SUITES'. A case measures, checks what it read, and reports; it
%% never asserts a ratio:
%%
%%     fold(_Config) ->
%%         Row = #{key => rate, label => "fold", unit => per_second, peers => [{bench_leveled, 3}, bench_mnesia]},
%%         bench:compare([Row], fun(Store) ->
%%             bench_trial:loaded(Store, 1, #{}, fun([Node]) ->
%%                 bench_trial:on(Node, Store, fun(Table) -> #{rate => ...} end)
%%             end)
%%         end).
%%
%% A store is a module with `name/0' and `is_present/0'; `bench_trial' says what else it needs of one.
-module(bench).

-export([main/0, cases/0, rows/0, seconds/0, dir/1, data_dir/0, quit/2]).
-export([compare/2, compare/3, trials/1, trials/2, pick/2, ratio/3, bound/2, bounds/2]).

-define(SUITES, [
    write, lookup, sweep, cluster, join, clock, crdt, rejoin, removal, scale, bondy, planner, variants, calls
]).

%% The makefile passes ROWS, TRIALS, ONLY and BENCH_DIR in the environment, which the nodes inherit.
main() ->
    ok = io:setopts([{encoding, unicode}]),
    Spec = dir("bench.spec"),
    Ebin = filename:dirname(code:which(?MODULE)),
    Cases = [{cases, Ebin, module(Suite), Chosen} || {Suite, Chosen} <- chosen(os:getenv("ONLY", ""))],
    ok = file:write_file(Spec, [io_lib:format("~tp.~n", [Term]) || Term <- Cases]),
    _ = file:del_dir_r(data_dir()),
    %% common_test crashes on the logs of a later release of OTP.
    _ = file:del_dir_r(dir("logs")),
    ok = filelib:ensure_path(dir("logs")),
    ok = bench_rows:start(),
    File = bench_results:start(),
    Result = ct:run_test([{spec, Spec}, {logdir, dir("logs")}, {auto_compile, false}, {ct_hooks, [bench_results]}]),
    _ = file:del_dir_r(data_dir()),
    io:put_chars(bench_table:text(bench_json:read(File))),
    io:format("~nSaved as ~ts~n", [File]),
    case Result of
        {_, 0, {_, 0}} -> halt(0);
        _ -> quit("Some cases failed, and their rows are missing. See ~ts/index.html.", [dir("logs")])
    end.

module(Suite) ->
    list_to_atom(lists:concat([bench_, Suite, "_SUITE"])).

cases() ->
    [{Suite, Case} || Suite <- ?SUITES, Case <- (module(Suite)):all()].

%% Names of suites and cases. A name after a minus sign is left out.
chosen(Only) ->
    Words = string:lexemes(Only, ", "),
    {Unwanted, Wanted} = {[Name || [$- | Name] <- Words], [Name || [First | _] = Name <- Words, First =/= $-]},
    Names = fun({Suite, Case}) -> [atom_to_list(Suite), atom_to_list(Case)] end,
    Known = lists:uniq(lists:flatmap(Names, cases())),
    case lists:usort(Wanted ++ Unwanted) -- Known of
        [] -> ok;
        [Unknown | _] -> quit("ONLY: there is no ~ts. Choose from ~ts.", [Unknown, lists:join(", ", Known)])
    end,
    Among = fun(Pair, Given) -> Given -- Names(Pair) =/= Given end,
    Chosen = [Pair || Pair <- cases(), Wanted =:= [] orelse Among(Pair, Wanted), not Among(Pair, Unwanted)],
    [{Suite, Cases} || Suite <- ?SUITES, [_ | _] = Cases <- [proplists:get_all_values(Suite, Chosen)]].

quit(Format, Arguments) ->
    io:format(standard_error, Format ++ "~n", Arguments),
    halt(1).

rows() -> count("ROWS").

trials() -> count("TRIALS").

%% How long a workload runs, where its length is a time.
seconds() -> min(2, max(0.2, rows() / 500000)).

count(Variable) ->
    case string:to_integer(os:getenv(Variable, "")) of
        {Count, ""} when Count > 0 -> Count;
        _ -> error({not_a_positive_integer, Variable})
    end.

dir(Name) -> filename:join(os:getenv("BENCH_DIR"), Name).

%% The same in every run, since leveled's files remember their own paths.
data_dir() -> dir("data").

compare(Rows, Trial) ->
    compare(bench_sexton, Rows, Trial).

%% Each row has `peers', as modules or `{Module, Target}', and the `key' of its figure in the map that a trial gives.
compare(Store, Rows, Trial) ->
    Aim = fun({Peer, Target}) -> {Peer, #{target => Target}}; (Peer) -> {Peer, #{}} end,
    Pairs = [{Row, Aim(Peer)} || #{peers := Peers} = Row <- Rows, Peer <- Peers],
    Named = lists:uniq([Peer || {_, {Peer, _}} <- Pairs]),
    case [Peer || Peer <- Named, Peer:is_present()] of
        [] ->
            {skip, (hd(Named)):name() ++ " is not on ERL_LIBS"};
        Present ->
            [Ours | Others] = trials([Store | Present], Trial),
            [
                ratio(maps:merge(Row#{peer => Peer:name()}, Target), pick(Key, Ours), pick(Key, Theirs))
             || {#{key := Key} = Row, {Peer, Target}} <- Pairs, {Of, Theirs} <- lists:zip(Present, Others), Of =:= Peer
            ],
            Ours
    end.

trials(Trial) ->
    [Trial() || _ <- lists:seq(1, trials())].

%% Each side's results. The sides take turns, so that a change in the machine's load falls on all of them.
trials(Sides, Trial) ->
    Rounds = trials(fun() -> [Trial(Side) || Side <- Sides] end),
    [[lists:nth(N, Round) || Round <- Rounds] || N <- lists:seq(1, length(Sides))].

%% One figure from each trial, where trials return maps.
pick(Key, Results) ->
    [map_get(Key, Result) || Result <- Results].

%% `Row' has `label', `unit' (see `bench_table') and `peer', and may have `target', `note' and `headline'.
ratio(#{unit := Unit} = Row, Ours, Theirs) ->
    Ahead = fun(Our, Their) when Unit =:= per_second -> Our / Their; (Our, Their) -> Their / Our end,
    bench_results:add(Row#{figures => Ours, peer_figures => Theirs, ratios => lists:zipwith(Ahead, Ours, Theirs)}).

%% `Row' has `label' and `unit', and may have `limit' and `note'. For a rate, the limit is the least allowed.
bound(Row, Figures) ->
    bench_results:add(Row#{figures => Figures}).

%% Each row has the `key' of its figure in the results.
bounds(Rows, Results) ->
    lists:foreach(fun(#{key := Key} = Row) -> bound(Row, pick(Key, Results)) end, Rows).
