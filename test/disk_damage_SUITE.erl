%% One member's files are damaged. It says which, and is rebuilt from its peers.
%% native/sexton_rocks/tests/damage.rs tries many more places in each file.
-module(disk_damage_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [assert_mentions/2]).
-import(sexton_cluster, [
    open/2, close/1, found/2, db/2, db/3, write/3, delete/2, read/2, fill/3, dir/1, converged/1, reclaimed/1
]).

-include("sexton_cluster_suite.hrl").

-define(ROWS, 20).

all() -> [a_table_file, the_log, the_manifest, the_manifests_name, the_journal, a_lost_marker, a_lost_tail].

a_table_file(Config) -> each_damage("*.sst", closed, Config).

the_log(Config) -> each_damage("*.log", killed, Config).

the_manifest(Config) -> each_damage("MANIFEST-*", closed, Config).

the_manifests_name(Config) -> each_damage("CURRENT", closed, Config).

the_journal(Config) -> each_damage("JOURNAL", killed, Config).

each_damage(Pattern, Stop, Config) ->
    [_, _, C] = Nodes = filled(Config),
    stop(Stop, C),
    sexton_files:copy_dir(dir(C), dir(whole)),
    File = largest(Pattern, C),
    {ok, Bytes} = file:read_file(File),
    %% After its first record, the journal has only what the log has too.
    At = case Pattern of "JOURNAL" -> 20; _ -> byte_size(Bytes) div 2 end,
    <<Front:At/binary, Byte, Back/binary>> = Bytes,
    Name = filename:basename(File),
    Damages = [
        {fun() -> file:write_file(File, [Front, Byte bxor 16#80, Back]) end, Name},
        {fun() -> file:write_file(File, Front) end, Name},
        %% Nothing else records a log's number.
        {fun() -> file:delete(File) end, case Pattern of "*.log" -> ".log file is missing"; _ -> Name end}
    ],
    lists:foreach(
        fun({Damage, Named}) ->
            ok = file:del_dir_r(dir(C)),
            sexton_files:copy_dir(dir(whole), dir(C)),
            ok = Damage(),
            assert_mentions([Named, "Destroy the directory", "peers"], sexton:format_error(complaint(C)))
        end,
        Damages
    ),
    ok = sexton_nodes:call(C, sexton, destroy, [dir(C)]),
    open(C, #{members => Nodes}),
    ?assertEqual(?ROWS, converged(Nodes)),
    reclaimed(Nodes).

%% The values are too large for the journal, so they are synced in the log.
filled(Config) ->
    [A | _] = Nodes = ?config(nodes, Config),
    found(Nodes, #{}),
    fill(A, lists:seq(1, ?ROWS), 40000),
    ?ROWS = converged(Nodes),
    reclaimed(Nodes),
    Nodes.

stop(closed, Node) ->
    close(Node);
stop(killed, Node) ->
    sexton_nodes:kill(Node),
    sexton_cluster:boot(Node).

largest(Pattern, Node) ->
    Files = [filename:join(dir(Node), Name) || Name <- filelib:wildcard(Pattern, dir(Node))],
    element(2, lists:max([{filelib:file_size(File), File} || File <- Files])).

%% Damage among a table's rows shows only when they are read.
complaint(Node) ->
    {error, {corrupt, _} = Reason} =
        case db(Node, open, [sexton_cluster:options(Node, #{})]) of
            {ok, _} ->
                Reads = [read(Node, Key) || Key <- lists:seq(1, ?ROWS)],
                ?assertMatch([{error, {corrupt, _}}], lists:usort([Read || {error, _} = Read <- Reads])),
                try sexton_cluster:table(Node, list, []) after close(Node) end;
            Refusal ->
                Refusal
        end,
    Reason.

a_lost_marker(Config) ->
    [_, _, C] = Nodes = filled(Config),
    Origin = sexton_cluster:origin(C),
    close(C),
    ok = file:delete(filename:join(dir(C), "SEXTON")),
    open(C, #{}),
    ?assertEqual({?ROWS, Origin}, {converged(Nodes), sexton_cluster:origin(C)}).

%% With the ends of both the log and the journal gone, nothing on the disk tells of the last writes.
a_lost_tail(Config) ->
    [A, _, C] = Nodes = filled(Config),
    write(A, deleted, 1),
    ok = db(A, sync),
    Origin = sexton_cluster:origin(C),
    Files = [largest(Pattern, C) || Pattern <- ["JOURNAL", "*.log"]],
    Earlier = [{File, element(2, {ok, _} = file:read_file(File))} || File <- Files],
    write(C, late, 2),
    delete(C, deleted),
    ok = db(C, sync),
    reclaimed(Nodes),
    stop(killed, C),
    [ok = file:write_file(File, Bytes) || {File, Bytes} <- Earlier],
    open(C, #{}),
    sexton_cluster:until_read(Nodes, late, {ok, 2}),
    sexton_cluster:until_read(Nodes, deleted, {error, not_found}),
    ?assertEqual(?ROWS + 1, converged(Nodes)),
    ?assertNotEqual(Origin, sexton_cluster:origin(C)).
