%% Ways to time work, on the node that does it. Times are seconds.
-module(bench_timing).

-export([timed/1, seconds/1, callers/3, start_writer/2, stop_writer/1, parallel/2]).
-export([stopwatch/1, steady/2, median/1, percentile/2]).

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

%% Callers share out the numbers from 1 and call `Fun' on each until time is up.
callers(Count, Seconds, Fun) ->
    Taken = atomics:new(1, []),
    Deadline = erlang:monotonic_time(nanosecond) + Seconds * 1.0e9,
    Loop = fun
        Loop(Began, Times) when Began >= Deadline ->
            {Began, Times};
        Loop(Began, Times) ->
            ok = Fun(atomics:add_get(Taken, 1, 1)),
            Now = erlang:monotonic_time(nanosecond),
            Loop(Now, [Now - Began | Times])
    end,
    Start = erlang:monotonic_time(nanosecond),
    Caller = fun(_) -> Loop(erlang:monotonic_time(nanosecond), []) end,
    {Ends, Times} = lists:unzip(parallel(Caller, lists:seq(1, Count))),
    Calls = atomics:get(Taken, 1),
    P99 = percentile(99, lists:append(Times)) / 1.0e9,
    #{calls => Calls, rate => Calls * 1.0e9 / (lists:max(Ends) - Start), p99 => P99}.

%% What `Measure' gives, once that has stayed the same for so long.
steady(Millis, Measure) ->
    steady(Millis, Measure, Measure()).

steady(Millis, Measure, Before) ->
    timer:sleep(Millis),
    case Measure() of
        Before -> Before;
        After -> steady(Millis, Measure, After)
    end.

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
