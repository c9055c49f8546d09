%% What a VM can do to a native library: close it under its callers, restart, halt and reload.
%% Each case has a VM of its own.
-module(beam_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [dir/1, dir/2, each_key/3, in_background/1, in_own_vm/1, key/1, value/2]).
-import(sexton_nodes, [until/1]).

-define(T, {db, t}).
-define(HALTED, 7).

-define(MINUTES, sexton_case:quick_or_long(3, 20)).
-include("sexton_case_suite.hrl").

all() ->
    [
        closing_under_callers,
        stopping_the_application_under_callers,
        racing_opens_admit_one,
        a_refused_open_keeps_the_lock,
        init_restart,
        halt_under_load,
        reloading_the_modules,
        replacing_the_native_module,
        a_panic_fails_one_database,
        opens_and_closes_leak_nothing
    ].

%%% Closing

closing_under_callers(Config) ->
    in_own_vm(fun() -> [stop_under_callers(Config, fun() -> sexton:close(db) end) || _ <- rounds(5, 100)] end).

stopping_the_application_under_callers(Config) ->
    in_own_vm(fun() -> [stop_under_callers(Config, fun() -> application:stop(sexton) end) || _ <- rounds(3, 50)] end).

stop_under_callers(Config, Stop) ->
    T = open(dir(Config)),
    each_key(T, 20000, fun(N) when N rem 2 =:= 0 -> clear; (N) -> {set, N} end),
    Backup = dir(Config, "backup"),
    Calls = [
        fun() -> {ok, {1, _}} = sexton:read(T, ?R, key(1)) end,
        fun() -> {ok, 10000} = sexton:fold(T, ?R, <<>>, infinity, fun(_, Count) -> Count + 1 end, 0) end,
        fun() -> {ok, [_ | _]} = sexton:range(?T, ?R, <<>>, infinity) end,
        fun() -> ok = sexton:delete(T, ?R, key(2 * rand:uniform(10000)), #{timeout => infinity}) end,
        fun() -> {ok, _} = sexton:reclaim(db) end,
        fun() -> #{state := ready} = sexton:status(db) end,
        fun() -> {ok, Ref} = sexton:subscribe(T), ok = sexton:unsubscribe(Ref) end,
        fun() -> _ = file:del_dir_r(Backup), ok = sexton:backup(db, Backup) end
    ],
    Self = self(),
    Callers = [in_background(fun() -> Self ! calling, until_refused(Call) end) || Call <- Calls],
    [receive calling -> ok end || _ <- Callers],
    ok = sexton:await(T),
    ok = Stop(),
    ?assertEqual([{error, closed} || _ <- Calls], lists:map(fun sexton_case:result/1, Callers)),
    ?assertEqual(19999, value(open(dir(Config)), key(19999))),
    ok = sexton:close(db),
    ok = sexton:destroy(dir(Config)).

until_refused(Call) ->
    try Call() of
        _ -> until_refused(Call)
    catch
        error:{badmatch, Refusal} -> Refusal
    end.

%%% One directory, twice

racing_opens_admit_one(Config) ->
    ok = filelib:ensure_path(dir(Config)),
    ok = file:make_symlink(dir(Config), dir(Config, "link")),
    Spellings = [{a, "db"}, {b, "link"}, {c, "db/../link"}, {d, "db"}],
    Race = fun() ->
        Open = fun(Name, Spelling) -> sexton_case:start_owner(Name, #{dir => dir(Config, Spelling)}) end,
        Openers = [in_background(fun() -> Open(Name, Spelling) end) || {Name, Spelling} <- Spellings],
        Results = lists:sort(lists:map(fun sexton_case:result/1, Openers)),
        ?assertMatch([{error, dir_in_use}, {error, dir_in_use}, {error, dir_in_use}, {ok, _}], Results),
        [ok = sexton:close(Name) || {Name, _} <- Spellings],
        ok = sexton:destroy(dir(Config)),
        ok = file:make_dir(dir(Config))
    end,
    in_own_vm(fun() -> [Race() || _ <- rounds(20, 500)] end).

%% Closing any descriptor of a file drops its process's POSIX lock on that file.
a_refused_open_keeps_the_lock(Config) ->
    T = open(dir(Config)),
    ok = file:make_symlink(dir(Config), dir(Config, "link")),
    Attempts = fun() ->
        [sexton:open(other, #{dir => dir(Config, "link")}), sexton:destroy(dir(Config, "link"))]
    end,
    ?assertEqual([{error, dir_in_use}, {error, dir_in_use}], Attempts()),
    {ok, _} = sexton:open(other, #{dir => dir(Config, "link"), read_only => true}),
    ok = sexton:close(other),
    ?assertEqual([{error, dir_in_use}, {error, dir_in_use}], in_own_vm(Attempts)),
    ?assertEqual(ok, sexton:put(T, ?R, ?K, 1)).

%%% Restarting and halting

init_restart(Config) ->
    Lives = sexton_case:quick_or_long(4, 50),
    ?assertMatch({?HALTED, _}, run_vm(Config, [live, Lives])),
    assert_lives(Config, Lives).

halt_under_load(Config) ->
    Lives = sexton_case:quick_or_long(6, 100),
    [?assertMatch({?HALTED, _}, run_vm(Config, [live, Life])) || Life <- lists:seq(1, Lives)],
    assert_lives(Config, Lives).

%% One life of a VM, which ends while RocksDB is flushing and compacting. No application stops `other'.
live([Dir, Last]) ->
    Options = fun(Name) -> options(filename:join(Dir, Name)) end,
    {ok, _} = sexton:open(db, Options(db)),
    {ok, _} = sexton_case:start_owner(other, Options(other)),
    [ok = sexton:counter_inc({Db, lives}, ?R, ?K, 1) || Db <- [db, other]],
    Busy = [spawn(fun() -> keep_busy({Db, t}) end) || Db <- [db, other], _ <- [1, 2]],
    [until(fun() -> element(2, process_info(Pid, reductions)) > 2000 end) || Pid <- Busy],
    case value({db, lives}, ?K) < list_to_integer(Last) of
        true -> init:restart();
        false -> halt(?HALTED)
    end.

keep_busy(Table) ->
    _ = sexton:put(Table, ?R, key(rand:uniform(200)), crypto:strong_rand_bytes(100000)),
    _ = sexton:range(Table, ?R, key(rand:uniform(200)), infinity, #{limit => 2}),
    keep_busy(Table).

assert_lives(Config, Lives) ->
    [{ok, _} = sexton:open(Db, options(dir(Config, Db))) || Db <- [db, other]],
    ?assertEqual([Lives, Lives], [value({Db, lives}, ?K) || Db <- [db, other]]).

%% Gives the VM's exit status and its output.
run_vm(Config, [Function, Argument]) ->
    Call = lists:map(fun(Part) -> lists:concat([Part]) end, [?MODULE, Function, dir(Config, ""), Argument]),
    sexton_os:run(dir(Config, ""), [], ["erl", "-noinput", "-pz" | sexton_nodes:code_path()] ++ ["-run" | Call]).

%%% Loading code

%% A purge kills the processes that are in old code, which may be any of the database's.
reloading_the_modules(Config) ->
    in_own_vm(fun() ->
        T = open(dir(Config)),
        {ok, Ref} = sexton:subscribe(T),
        Busy = spawn(fun Restart() -> await_exit(spawn_monitor(fun() -> keep_busy(T) end)), Restart() end),
        Reload = fun(Module) -> code:purge(Module), code:load_file(Module) end,
        [{module, _} = Reload(Module) || _ <- rounds(3, 30), Module <- modules() -- [sexton_nif]],
        ?assertEqual({error, on_load_failure}, Reload(sexton_nif)),
        exit(Busy, kill),
        ok = sexton:put(T, ?R, ?K, 1),
        ?assertEqual(1, value(T, ?K)),
        receive {sexton, Ref, #{key := ?K}} -> ok; {sexton, Ref, reset} -> ok end
    end).

%% A database that was open meanwhile must be closed and opened again. Its workers are suspended, as in a
%% release upgrade: OTP 25's code server may never answer a load that races with one that they cause.
replacing_the_native_module(Config) ->
    Replace = fun() -> code:delete(sexton_nif), code:purge(sexton_nif), code:load_file(sexton_nif) end,
    in_own_vm(fun() ->
        ok = sexton:put(open(dir(Config)), ?R, ?K, 1),
        ok = sexton:close(db),
        {module, _} = Replace(),
        Old = open(dir(Config)),
        Workers = [Pid || {_, Pid, _, _} <- supervisor:which_children(sexton_registry:process(db, sup))],
        lists:foreach(fun sys:suspend/1, Workers),
        {module, _} = Replace(),
        lists:foreach(fun sys:resume/1, Workers),
        ?assertError(badarg, sexton:read(Old, ?R, ?K)),
        %% Its supervisor may be restarting it too.
        until(fun() -> ok = sexton:close(db), element(1, sexton:open(db, options(dir(Config)))) =:= ok end),
        ?assertEqual(1, value(?T, ?K))
    end).

modules() ->
    Ebin = filename:dirname(code:which(sexton)),
    [list_to_atom(filename:rootname(File)) || File <- filelib:wildcard("sexton*.beam", Ebin)].

await_exit({_, Monitor}) ->
    receive {'DOWN', Monitor, _, _, _} -> ok end.

%%% Panics

a_panic_fails_one_database(Config) ->
    in_own_vm(fun() ->
        {ok, _} = sexton:open(other, #{storage => memory, tables => [t]}),
        [panic(Config, Storage) || Storage <- [disk, memory]]
    end).

panic(Config, Storage) ->
    T = sexton_case:table(Config, lww_register, #{storage => Storage, sync_interval => infinity}),
    ok = sexton:put(T, ?R, ?K, before),
    Writer = sexton_case:while_suspended(fun() ->
        ok = sexton_nif:inject_panic(element(3, sexton_registry:find(db))),
        {Pid, _} = Started = in_background(fun() -> sexton:put(T, ?R, ?K, during, #{timeout => infinity}) end),
        until(fun() -> process_info(Pid, status) =:= {status, waiting} end),
        Started
    end),
    ?assertEqual({error, {storage, <<"panic: injected">>}}, sexton_case:result(Writer)),
    ?assertEqual(ok, sexton:put({other, t}, ?R, ?K, Storage)),
    ?assertEqual(before, value(T, ?K)),
    until(fun() -> sexton:put(T, ?R, key(1), 1) =:= ok end),
    ?assertEqual([before, 1], [value(T, Key) || Key <- [?K, key(1)]]),
    ok = sexton:close(db).

%%% Leaks

%% A fifth of the openings end with a killed owner, and not a close.
opens_and_closes_leak_nothing(Config) ->
    Cycle = fun(N) ->
        Storage = if N rem 4 =:= 0 -> memory; true -> disk end,
        {ok, Owner} = sexton_case:start_owner(db, (options(dir(Config)))#{storage => Storage}),
        ok = sexton:put(?T, ?R, key(N rem 10), crypto:strong_rand_bytes(300000)),
        {ok, _} = sexton:subscribe(?T),
        {ok, [_ | _]} = sexton:list(?T, ?R),
        if N rem 5 =:= 0 -> sexton_case:kill(Owner); true -> sexton:close(db) end
    end,
    Cycles = fun(Numbers) -> [sexton_case:elsewhere(fun() -> Cycle(N) end) || N <- Numbers], Cycle(1) end,
    {Before, After} = in_own_vm(fun() ->
        Cycles(lists:seq(1, 30)),
        Warm = sexton_usage:held(),
        Cycles(rounds(150, 1000)),
        Limits = maps:map(fun(resident, Bytes) -> Bytes + (24 bsl 20); (_, Count) -> Count end, Warm),
        until(fun() ->
            Excess = maps:filter(fun(What, Used) -> Used > map_get(What, Limits) end, sexton_usage:held()),
            Excess =:= #{} orelse {Warm, Excess}
        end),
        {Warm, sexton_usage:held()}
    end),
    ct:pal("Before: ~p~nAfter: ~p", [Before, After]).

%%% Helpers

rounds(Quick, Long) ->
    lists:seq(1, sexton_case:quick_or_long(Quick, Long)).

%% The budget is small, so that RocksDB's threads have work.
options(Dir) ->
    #{dir => Dir, memory_budget => 4 bsl 20, tables => #{t => #{}, lives => #{crdt => g_counter}}}.

open(Dir) ->
    {ok, Db} = sexton:open(db, options(Dir)),
    {ok, Table} = sexton:open_table(Db, t),
    Table.
