%% Gives the nodes of `sexton_cluster' disks that can fill, fail and lose power. sexton_disk.c does the work.
-module(sexton_disk).

-export([install/1, uninstall/0, attach/1, break/2, mend/1, cut_power/2]).

-include_lib("kernel/include/file.hrl").

-define(PAGE, 4096).

%% Nodes that start after this have the library.
install(Config) ->
    Dir = proplists:get_value(priv_dir, Config),
    Source = sexton_os:source("test/sexton_disk.c"),
    sexton_os:succeed(Dir, [], ["cc", "-O1", "-Wall", "-shared", "-fPIC", "-pthread", "-o", "disk.so", Source]),
    os:putenv("LD_PRELOAD", filename:join(Dir, "disk.so")).

uninstall() ->
    os:unsetenv("LD_PRELOAD").

%% Before the directory is made. `Name' is as for `sexton_cluster:dir/1'.
attach(Name) ->
    ok = filelib:ensure_path(record(Name, "")).

record(Name, File) ->
    filename:join(sexton_cluster:dir(Name) ++ ".disk", File).

%% Leaves so many bytes free, or gives one of the other orders that sexton_disk.c lists.
break(Name, {full, Free}) ->
    Capacity = sexton_files:size_of(sexton_cluster:dir(Name)) + Free,
    ok = file:write_file(record(Name, capacity), integer_to_list(Capacity));
break(Name, Call) ->
    ok = file:write_file(record(Name, Call), <<>>).

mend(Name) ->
    lists:foreach(fun(Order) -> file:delete(record(Name, Order)) end, [capacity, large, remount, write, sync, read]).

%% Kills the nodes, throws away `all' or `some' of what they had not synced, and starts them with no database open.
cut_power(Nodes, Loss) ->
    lists:foreach(fun sexton_nodes:kill/1, Nodes),
    lists:foreach(fun(Node) -> restore(Node, survivors(Node, Loss)) end, Nodes).

survivors(Node, Loss) ->
    Dir = sexton_cluster:dir(Node),
    Inode = fun(File) -> {ok, #file_info{inode = Number}} = file:read_file_info(File), integer_to_list(Number) end,
    Present = [{filename:basename(File), Inode(File), File} || File <- sexton_files:files(Dir)],
    Lines = string:lexemes(binary_to_list(contents(record(Node, listing))), "\n"),
    Listed = [{Name, N, record(Node, N)} || Line <- Lines, [Name, N] <- [string:split(Line, " ")]],
    [
        {Name, blend(Loss, contents(record(Node, N ++ ".synced")), contents(Latest))}
     || filelib:is_regular(record(Node, linked)), {Name, N, Latest} <- either(Loss, Listed, Present)
    ].

contents(File) ->
    case file:read_file(File) of
        {ok, Bytes} -> Bytes;
        {error, enoent} -> <<>>
    end.

either(all, Synced, _Latest) -> Synced;
either(some, Synced, Latest) -> element(rand:uniform(2), {Synced, Latest}).

%% Each overwritten page is old or new, and of what was appended any start may remain.
blend(Loss, <<Old:?PAGE/binary, Synced/binary>>, <<New:?PAGE/binary, Latest/binary>>) ->
    [either(Loss, Old, New) | blend(Loss, Synced, Latest)];
blend(Loss, Synced, Latest) when byte_size(Latest) > byte_size(Synced) ->
    Length = byte_size(Synced) + rand:uniform(byte_size(Latest) - byte_size(Synced)),
    either(Loss, Synced, binary:part(Latest, 0, Length));
blend(Loss, Synced, Latest) ->
    either(Loss, Synced, Latest).

restore(Node, Files) ->
    Dir = sexton_cluster:dir(Node),
    [begin ok = file:del_dir_r(Path), ok = file:make_dir(Path) end || Path <- [Dir, record(Node, "")]],
    sexton_cluster:boot(Node),
    %% Written by the node, so that its library knows them to be on the disk.
    ok = sexton_nodes:call(Node, fun() ->
        [ok = file:write_file(filename:join(Dir, Name), Bytes) || {Name, Bytes} <- Files],
        [sync(filename:join(Dir, Name), []) || {Name, _} <- Files],
        lists:foreach(fun(Path) -> sync(Path, [directory]) end, [Dir, filename:dirname(Dir)])
    end).

sync(Path, Modes) ->
    {ok, File} = file:open(Path, [read, raw | Modes]),
    ok = file:sync(File),
    ok = file:close(File).
