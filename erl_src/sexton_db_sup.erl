%% @private One database's processes. This supervisor owns the storage, so handles outlive its children.
-module(sexton_db_sup).
-behaviour(supervisor).

-export([start_link/2, stop/1, close/1, init/1]).

-include("sexton.hrl").

-spec start_link(atom(), sexton:options()) -> {ok, pid()} | {error, term()}.
start_link(Name, Given) ->
    %% In its user's own tree, the database may be the first thing to need the application.
    Started = sexton_registry:exists() orelse application:ensure_all_started(sexton),
    case {Started, sexton_nif:check(), sexton_options:database(Given)} of
        {{error, _} = Error, _, _} -> Error;
        {_, ok, {ok, Options}} -> start(Name, Options);
        {_, ok, Error} -> Error;
        {_, Error, _} -> Error
    end.

start(Name, Options) ->
    Tag = make_ref(),
    case supervisor:start_link({local, sexton_registry:process(Name, sup)}, ?MODULE, {Name, Options, self(), Tag}) of
        {ok, Supervisor} -> declare_tables(Name, maps:to_list(maps:get(tables, Options)), Supervisor);
        ignore -> receive {Tag, Error} -> Error end;
        {error, {already_started, _}} -> {error, already_open};
        {error, _} = Error -> Error
    end.

declare_tables(_Name, [], Supervisor) ->
    {ok, Supervisor};
declare_tables(Name, [{Table, Options} | Rest], Supervisor) ->
    case sexton:open_table(Name, Table, Options) of
        {ok, _} ->
            declare_tables(Name, Rest, Supervisor);
        {error, _} = Error ->
            unlink(Supervisor),
            ok = gen_server:stop(Supervisor),
            Error
    end.

-spec stop(sexton_registry:db()) -> ok.
stop(#sexton_db{name = Name, native = Native} = Db) ->
    Supervisor = whereis(sexton_registry:process(Name, sup)),
    case sexton_registry:find(Name) of
        #sexton_db{native = Native} when is_pid(Supervisor) ->
            Monitor = monitor(process, Supervisor),
            try sys:terminate(Supervisor, normal, infinity) catch exit:_AlreadyStopping -> ok end,
            receive {'DOWN', Monitor, _, _, _} -> ok end;
        _ ->
            ok
    end,
    close(Db).

%% A handle from a native module that has since been purged is refused. It closes when its owner ends.
-spec close(sexton_registry:db()) -> ok.
close(#sexton_db{native = Native} = Db) ->
    try sexton_nif:close(Native) catch error:badarg when is_reference(Native) -> ok end,
    sexton_registry:remove(Db).

-spec init({atom(), sexton_options:database(), pid(), reference()}) ->
    {ok, {supervisor:sup_flags(), [supervisor:child_spec()]}} | ignore.
init({Name, Options, Starter, Tag}) ->
    lists:foreach(fun(Role) -> end_orphan(whereis(sexton_registry:process(Name, Role))) end, [applier, feed, sync]),
    case sexton_nif:open(sexton_options:native(Name, Options)) of
        {ok, Native} ->
            Db = #sexton_db{name = Name, native = Native, options = Options},
            sexton_registry:add(Db),
            Children = [
                #{id => Module, start => {Module, start_link, [Db]}, shutdown => infinity}
             || Module <- children(Options)
            ],
            {ok, {#{strategy => one_for_one, intensity => 100, period => 1}, Children}};
        Error ->
            %% A refusal is the caller's to report, not a crash to be logged.
            Starter ! {Tag, sexton_names:in_reply(Error)},
            ignore
    end.

%% A killed supervisor's workers outlive it for a moment, under the names that their successors need.
end_orphan(undefined) ->
    ok;
end_orphan(Worker) ->
    Monitor = monitor(process, Worker),
    exit(Worker, kill),
    receive {'DOWN', Monitor, _, _, _} -> ok end.

%% They stop in the reverse order: a member leaves while it can still sync, and the applier closes last.
children(#{read_only := true}) -> [sexton_applier, sexton_feed];
children(#{}) -> [sexton_applier, sexton_feed, sexton_events, sexton_sync, sexton_scheduler, sexton_membership].
