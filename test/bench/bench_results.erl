%% A common_test hook that saves each case's rows as JSON once it has passed, so that a run may be cut short.
-module(bench_results).

-export([start/0, add/1]).
-export([init/2, pre_init_per_testcase/4, post_end_per_testcase/5]).

start() ->
    ?MODULE = ets:new(?MODULE, [named_table, public, ordered_set]),
    Time = calendar:system_time_to_rfc3339(os:system_time(second), [{offset, "Z"}]),
    File = bench:dir(lists:concat(["results/", [Char || Char <- Time, Char =/= $:], "-", os:getpid(), ".json"])),
    ok = bench_json:write(File, []),
    persistent_term:put(?MODULE, {File, #{rows => bench:rows(), date => text(Time), machine => text(machine())}}),
    File.

machine() ->
    Model =
        case file:read_file("/proc/cpuinfo") of
            {ok, Info} -> re:run(Info, "model name\\s*: (.*)", [{capture, all_but_first, list}]);
            {error, _} -> nomatch
        end,
    io_lib:format("OTP ~s on ~b cores~s", [
        erlang:system_info(otp_release), erlang:system_info(schedulers_online), [[" of ", M] || {match, M} <- [Model]]
    ]).

add(Row) ->
    Texts = maps:map(fun(_, Text) -> text(Text) end, maps:with([label, note, headline, peer, unit], Row)),
    Numbers = maps:with([figures, peer_figures, ratios, target, limit, baseline], Row),
    Medians = [{median, figures}, {peer_median, peer_figures}, {ratio, ratios}],
    Derived = maps:from_list([{Name, bench_timing:median(All)} || {Name, Of} <- Medians, #{Of := All} <- [Row]]),
    true = ets:insert(?MODULE, {erlang:unique_integer([monotonic]), maps:merge(Texts, maps:merge(Numbers, Derived))}),
    ok.

text(Atom) when is_atom(Atom) -> atom_to_binary(Atom);
text(Text) -> unicode:characters_to_binary(Text).

init(_Id, _Options) ->
    {ok, none}.

pre_init_per_testcase(_Suite, _Case, Config, _) ->
    true = ets:delete_all_objects(?MODULE),
    {Config, erlang:monotonic_time(millisecond)}.

post_end_per_testcase(Suite, Case, Config, Return, Started) ->
    {File, Run} = persistent_term:get(?MODULE),
    "bench_" ++ Name = atom_to_list(Suite),
    Result = Run#{
        suite => text(filename:basename(Name, "_SUITE")),
        name => text(Case),
        seconds => (erlang:monotonic_time(millisecond) - Started) / 1000,
        table => [Row || {_, Row} <- ets:tab2list(?MODULE)]
    },
    proplists:get_value(tc_status, Config) =:= ok andalso bench_json:write(File, bench_json:read(File) ++ [Result]),
    {Return, none}.
