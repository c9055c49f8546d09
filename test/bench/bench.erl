%% The harness behind `make bench'. It runs every bench_*_SUITE beside it, and prints their rows as one table.
%%
%% To add rows, add such a suite. `all/0' lists its cases, and `ONLY' chooses among suites and cases by name.
%% A case measures, checks what it read, and reports; it never asserts a ratio:
%%
%%     fold(_Config) ->
%%         Row = #{label => "fold", unit => per_second, target => 3},
%%         bench:compare(Row, [bench_sexton, bench_leveled], fun(Store) ->
%%             bench_trial:loaded(Store, 1, #{}, fun([Node]) -> bench_trial:on(Node, Store, fun(Table) -> ... end) end)
%%         end).
%%
%% A side is a module with `name/0'; `bench_trial' says what else it needs of one. For several rows from the same
%% trials, use `trials/2' with `ratio/3' and `bound/2'. Return `{skip, Why}' where a peer is not on `ERL_LIBS'.
-module(bench).

-export([main/0, rows/0, data_dir/0, compare/3, trials/2, pick/2, ratio/3, bound/2]).

%% The makefile passes ROWS, TRIALS, ONLY and BENCH_DIR in the environment, which the nodes inherit.
main() ->
    ?MODULE = ets:new(?MODULE, [named_table, public, ordered_set]),
    Dir = os:getenv("BENCH_DIR"),
    Spec = filename:join(Dir, "bench.spec"),
    Cases = [{cases, ebin(), Suite, Chosen} || {Suite, Chosen} <- chosen(string:lexemes(os:getenv("ONLY", ""), ", "))],
    ok = file:write_file(Spec, [io_lib:format("~tp.~n", [Term]) || Term <- Cases]),
    true = os:putenv("BENCH_DATA", filename:join(Dir, "data-" ++ os:getpid())),
    Logs = filename:join(Dir, "logs"),
    ok = filelib:ensure_path(Logs),
    {Micros, Result} = timer:tc(ct, run_test, [[{spec, Spec}, {logdir, Logs}, {auto_compile, false}]]),
    _ = file:del_dir_r(data_dir()),
    bench_table:print([Row || {_, Row} <- ets:tab2list(?MODULE)], rows(), count("TRIALS"), Micros / 1.0e6),
    case Result of
        {_, 0, {_, 0}} -> halt(0);
        _ -> quit("Some cases failed, and their rows are missing. See ~ts/index.html.", [Logs])
    end.

ebin() ->
    filename:dirname(code:which(?MODULE)).

chosen(Only) ->
    Files = filelib:wildcard("bench_*_SUITE.beam", ebin()),
    Suites = [list_to_atom(filename:rootname(File)) || File <- Files],
    All = [{Suite, Case} || Suite <- Suites, Case <- Suite:all()],
    Known = lists:usort(lists:flatmap(fun names/1, All)),
    case lists:usort(Only) -- Known of
        [] -> ok;
        [Unknown | _] -> quit("ONLY: there is no ~ts. Choose from ~ts.", [Unknown, lists:join(", ", Known)])
    end,
    Chosen = [Pair || Pair <- All, Only =:= [] orelse Only -- names(Pair) =/= Only],
    [{Suite, Cases} || Suite <- Suites, [_ | _] = Cases <- [proplists:get_all_values(Suite, Chosen)]].

names({Suite, Case}) ->
    "bench_" ++ Name = atom_to_list(Suite),
    [filename:basename(Name, "_SUITE"), atom_to_list(Case)].

quit(Format, Arguments) ->
    io:format(standard_error, Format ++ "~n", Arguments),
    halt(1).

rows() ->
    count("ROWS").

count(Variable) ->
    case string:to_integer(os:getenv(Variable, "")) of
        {Count, ""} when Count > 0 -> Count;
        _ -> error({not_a_positive_integer, Variable})
    end.

data_dir() ->
    os:getenv("BENCH_DATA").

%% One row from trials that each return a figure.
compare(Row, [_, Peer] = Sides, Trial) ->
    [Ours, Theirs] = trials(Sides, Trial),
    ratio(Row#{peer => Peer:name()}, Ours, Theirs).

%% Each side's results. The sides take turns, so that a change in the machine's load falls on all of them.
trials(Sides, Trial) ->
    Results = [{Side, Trial(Side)} || _ <- lists:seq(1, count("TRIALS")), Side <- Sides],
    [[Result || {Of, Result} <- Results, Of =:= Side] || Side <- Sides].

%% One figure from each trial, where trials return maps.
pick(Key, Results) ->
    [map_get(Key, Result) || Result <- Results].

%% `Row' has `label', `unit' (see `bench_table') and `peer', and may have `target' and `note'.
ratio(#{unit := Unit} = Row, Ours, Theirs) ->
    Ahead = fun(Our, Their) when Unit =:= per_second -> Our / Their; (Our, Their) -> Their / Our end,
    report(Row#{ours => Ours, theirs => Theirs, ratios => lists:zipwith(Ahead, Ours, Theirs)}).

%% `Row' has `label' and `unit', and may have `limit' and `note'.
bound(Row, Figures) ->
    report(Row#{figures => Figures}).

report(Row) ->
    true = ets:insert(?MODULE, {erlang:unique_integer([monotonic]), Row}),
    ct:log("~tp", [Row]).
