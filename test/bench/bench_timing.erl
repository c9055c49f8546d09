%% Ways to time work, on the node that does it. Times are seconds.
-module(bench_timing).

-export([timed/1, seconds/1, callers/3, start_writer/2, stop_writer/1, parallel/2, median/1, percentile/2]).

%% In a process of its own, so that the garbage from setting up is not collected on the clock.
timed(Fun) ->
    [Timed] = parallel(fun stopwatch/1, [Fun]),
    Timed.

seconds(Fun) ->
    {Seconds, ok} = timed(Fun),
    Seconds.

stopwatch(Fun) ->
    Start = erlang:monotonic_time(nanosecond),
    Result = Fun(),
    {(erlang:monotonic_time(nanosecond) - Start) / 1.0e9, Result}.

%% Callers share out the numbers from 1 and call `Fun' on each until time is up. Gives the last number, and the rate.
callers(Count, Seconds, Fun) ->
    Taken = atomics:new(1, []),
    Deadline = erlang:monotonic_time(millisecond) + Seconds * 1000,
    Loop = fun Loop(Caller) ->
        ok = Fun(atomics:add_get(Taken, 1, 1)),
        erlang:monotonic_time(millisecond) >= Deadline orelse Loop(Caller)
    end,
    {Took, _} = timed(fun() -> parallel(Loop, lists:seq(1, Count)) end),
    Calls = atomics:get(Taken, 1),
    {Calls, Calls / Took}.

%% Until it is stopped, times `Timed(N)' and then calls `Between(N)', for N from 1.
start_writer(Timed, Between) ->
    spawn(fun() -> write(Timed, Between, 1, []) end).

write(Timed, Between, N, Times) ->
    {Seconds, ok} = stopwatch(fun() -> Timed(N) end),
    ok = Between(N),
    receive
        stop -> exit({times, [Seconds | Times]})
    after 0 -> write(Timed, Between, N + 1, [Seconds | Times])
    end.

%% Gives the writer's times, one for each N.
stop_writer(Writer) ->
    Monitor = monitor(process, Writer),
    Writer ! stop,
    receive
        {'DOWN', Monitor, _, _, {times, Times}} -> Times;
        {'DOWN', Monitor, _, _, Reason} -> error({writer_failed, Reason})
    end.

parallel(Fun, Items) ->
    Monitors = [element(2, spawn_monitor(fun() -> exit({done, Fun(Item)}) end)) || Item <- Items],
    [
        receive
            {'DOWN', Monitor, _, _, {done, Result}} -> Result;
            {'DOWN', Monitor, _, _, Reason} -> error(Reason)
        end
     || Monitor <- Monitors
    ].

median(Figures) ->
    percentile(50, Figures).

percentile(Percent, Figures) ->
    lists:nth(ceil(length(Figures) * Percent / 100), lists:sort(Figures)).
