%% Two ways to see what holds a normal scheduler. Each runs on the node that it watches.
-module(scheduler_meter).

-export([start/1, stop/1]).

%% `native' times each native call by its thread's CPU clock, which a busy machine does not advance.
%% `monitor' is `erlang:system_monitor/2': the wall time of any process between two switches.
start(native) ->
    Meter = spawn(fun() -> time_calls(#{}, {0, none}) end),
    {module, _} = code:ensure_loaded(sexton_nif),
    erlang:trace_pattern({sexton_nif, '_', '_'}, [{'_', [], [{exception_trace}]}], [global]),
    erlang:trace(all, true, [call, arity, running, scheduler_id, timestamp, cpu_timestamp, {tracer, Meter}]),
    Meter;
start(monitor) ->
    Meter = spawn(fun() -> note_schedules({0, none}) end),
    erlang:system_monitor(Meter, [{long_schedule, 1}]),
    Meter.

%% Gives the longest hold, as microseconds and a function.
stop(Meter) ->
    erlang:system_monitor(undefined),
    erlang:trace(all, false, [all]),
    erlang:trace_pattern({sexton_nif, '_', '_'}, false, [global]),
    Delivered = erlang:trace_delivered(all),
    receive {trace_delivered, all, Delivered} -> Meter ! {stop, self()} end,
    receive {Meter, Longest} -> Longest end.

%% A call holds its scheduler until it returns or moves to a dirty one, whichever the next event is.
time_calls(Open, Longest) ->
    receive
        {trace_ts, Pid, call, {_, Function, _}, _Scheduler, At} ->
            time_calls(Open#{Pid => {Function, At}}, Longest);
        Event when element(1, Event) =:= trace_ts ->
            case maps:take(element(2, Event), Open) of
                {{Function, Began}, Rest} ->
                    Micros = timer:now_diff(element(tuple_size(Event), Event), Began),
                    time_calls(Rest, max(Longest, {Micros, Function}));
                error ->
                    time_calls(Open, Longest)
            end;
        {stop, Asker} ->
            Asker ! {self(), Longest}
    end.

note_schedules(Longest) ->
    receive
        {monitor, Pid, long_schedule, Info} when is_pid(Pid) ->
            [Millis, In, Out] = [proplists:get_value(Key, Info) || Key <- [timeout, in, out]],
            note_schedules(max(Longest, {Millis * 1000, {In, Out}}));
        {monitor, _Port, long_schedule, _} ->
            note_schedules(Longest);
        {stop, Asker} ->
            Asker ! {self(), Longest}
    end.
