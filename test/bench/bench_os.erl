%% What Linux says of a node's process, and the size of its directory.
-module(bench_os).

-export([is_linux/0, resident/1, peak_resident/1, written/1, processor_seconds/1, disk/1]).

is_linux() -> os:type() =:= {unix, linux}.

resident(Node) -> 1024 * number(Node, "status", "VmRSS:").

peak_resident(Node) -> 1024 * number(Node, "status", "VmHWM:").

written(Node) -> number(Node, "io", "\nwrite_bytes:").

%% Of all its threads.
processor_seconds(Node) ->
    lists:sum([number(Node, File, "^") || File <- filelib:wildcard("task/*/schedstat", process(Node))]) / 1.0e9.

disk(Node) -> sexton_files:size_of(bench_trial:dir(Node)).

number(Node, File, After) ->
    {ok, Text} = file:read_file(filename:join(process(Node), File)),
    {match, [Digits]} = re:run(Text, After ++ "\\s*(\\d+)", [{capture, all_but_first, binary}]),
    binary_to_integer(Digits).

process(Node) -> "/proc/" ++ sexton_nodes:call(Node, os, getpid, []).
