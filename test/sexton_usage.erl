%% What this VM holds, as Linux counts it.
-module(sexton_usage).

-export([held/0, memory/0, reset_peak_memory/0, peak_memory/0]).

held() ->
    lists:foreach(fun garbage_collect/1, processes()),
    #{
        resident => process_status("RssAnon") * 1024,
        threads => process_status("Threads"),
        descriptors => length(filelib:wildcard("/proc/self/fd/*")),
        processes => erlang:system_info(process_count),
        ets_rows => lists:sum([ets:info(Table, size) || Table <- [sexton_registry, sexton_feed]])
    }.

%% The resident size takes in the native side. Elsewhere than on Linux, the VM's own count has to do.
memory() ->
    case os:type() of
        {unix, linux} -> process_status("VmRSS") * 1024;
        _ -> erlang:memory(total)
    end.

%% Gives the resident bytes, from which the peak starts again.
reset_peak_memory() ->
    ok = file:write_file("/proc/self/clear_refs", "5"),
    peak_memory().

peak_memory() ->
    process_status("VmHWM") * 1024.

process_status(Field) ->
    {ok, Status} = file:read_file("/proc/self/status"),
    {match, [Number]} = re:run(Status, [Field, ":\\s*(\\d+)"], [{capture, [1], list}]),
    list_to_integer(Number).
