%% The hybrid logical clock, against the same clock in Erlang.
-module(bench_clock_SUITE).

-export([all/0, clock/1]).

-define(TICKS, 3000000).

all() -> [clock].

clock(_Config) ->
    [Ours, Theirs] = bench:trials([sexton, atomics], fun(Side) ->
        bench_trial:bare(1, fun([Node]) -> sexton_nodes:call(Node, fun() -> trial(Side) end) end)
    end),
    Note = "One caller, without a pause. The peer is compare-and-swap on `atomics`, with `os:system_time`.",
    Row = #{label => "`sexton_hlc:now`", unit => seconds, peer => "atomics", target => 2, note => Note},
    bench:ratio(Row, Ours, Theirs).

trial(sexton) -> time(fun sexton_hlc:now/1, sexton_hlc:new());
trial(atomics) -> time(fun swap/1, atomics:new(1, [{signed, false}])).

time(Now, Clock) ->
    Started = os:system_time(millisecond),
    {Seconds, Last} = bench_timing:timed(fun() -> tick(Now, Clock, ?TICKS, 0) end),
    true = Last bsr 16 > Started,
    Seconds / ?TICKS.

tick(_Now, _Clock, 0, Last) ->
    Last;
tick(Now, Clock, Left, Last) ->
    case Now(Clock) of
        Next when Next > Last -> tick(Now, Clock, Left - 1, Next)
    end.

swap(Clock) ->
    Last = atomics:get(Clock, 1),
    Next = max(Last + 1, os:system_time(millisecond) bsl 16),
    case atomics:compare_exchange(Clock, 1, Last, Next) of
        ok -> Next;
        _ -> swap(Clock)
    end.
