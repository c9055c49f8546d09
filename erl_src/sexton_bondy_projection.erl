%% @doc Bondy's `bondy_oplog_projection_adapter' on RocksDB, with a sweep of its own.
%%
%% The behaviour is not declared, so that this compiles without Bondy. Buckets, keys and frames are
%% binaries. A callback that cannot return an error raises it, and a closed handle raises `badarg', which is
%% how Bondy tells that a handle is dead.
-module(sexton_bondy_projection).

-export([open/4, close/1, info/1, get/3, head/4, put_batch/2, write_batch/3, delete/3, sync/1]).
-export([range/5, cell_keys/2, cell_keys/3, clear/2]).
-export([sweep/4, sweep/5]).
-export([options/1]).
-export_type([handle/0, cell/0, scope/0, stats/0]).

-record(projection, {native :: reference(), info :: #{atom() => term()}}).

-opaque handle() :: #projection{}.
-type cell() :: {Bucket :: binary(), Key :: binary()}.
-type put() :: {Bucket :: binary(), Key :: binary(), Frame :: binary()}.
-type scope() :: all_primary | {entity, Table :: binary()} | {bucket, binary()}.
-type stats() :: #{scanned | discarded | rewritten | skipped => non_neg_integer(), cells => [cell()]}.
-type swept() :: {ok, stats(), done | {resume, cell()}} | error().
-type error() :: {error, term()}.

%% Cells in one native call of a sweep, which bounds how long a put waits for the sweep.
-define(BATCH, 500).
-define(UNLIMITED, (1 bsl 59)).
-define(CELLS, "buckets, keys and frames must be binaries").
-define(SCOPE, "the scope or the cursor is malformed").

%% A macro, since a fun would add to the cost of a cached read.
-define(NATIVE(Call, Cause), try sexton_nif:Call catch error:badarg -> sexton_args:badarg(Cause) end).

%% @doc Opens the directory `dir', which closes when `owner' (the caller) dies or no term holds the handle.
%% `memory_budget' and `compression' are as for a database.
-spec open(atom(), atom(), non_neg_integer(), sexton:options()) -> {ok, handle()} | error().
open(Namespace, Index, Shard, Given) ->
    Pairs = sexton_options:pairs(Given),
    case {proplists:get_value(owner, Pairs, self()), options(proplists:delete(owner, Pairs))} of
        {Owner, _} when not is_pid(Owner); node(Owner) =/= node() ->
            {error, {bad_option, owner, Owner}};
        {Owner, {ok, #{dir := Dir, memory_budget := Budget, compression := Compression} = Options}} ->
            Info = Options#{backend => sexton, namespace => Namespace, index => Index, shard => Shard, owner => Owner},
            case sexton_nif:projection_open(Dir, Owner, Budget, Compression =:= lz4) of
                {ok, Native} -> {ok, #projection{native = Native, info = Info}};
                Error -> Error
            end;
        {_, Error} ->
            Error
    end.

%% @private The options that the topology takes too.
-spec options(sexton:options()) -> {ok, #{atom() => term()}} | error().
options(Given) ->
    Defaults = #{dir => undefined, memory_budget => 256 bsl 20, compression => lz4},
    case {sexton_nif:check(), sexton_options:call(Given, Defaults)} of
        {ok, {ok, #{dir := undefined}}} -> {error, {missing_option, dir}};
        {ok, {ok, #{dir := Dir} = Options}} -> {ok, Options#{dir := sexton_options:path(Dir)}};
        {ok, Error} -> Error;
        {Error, _} -> Error
    end.

%% @doc Syncs, and returns once the directory is free. Closing twice is fine.
-spec close(handle()) -> ok.
close(Handle) -> sexton_nif:projection_close(native(Handle)).

%% @doc The options, `state', and while it is open `format' and `disk_bytes'.
-spec info(handle()) -> #{atom() => term()}.
info(Handle) ->
    case {sexton_nif:projection_info(native(Handle)), Handle#projection.info} of
        {{ok, {Format, Bytes}}, Info} -> Info#{state => open, format => Format, disk_bytes => Bytes};
        {{error, closed}, Info} -> Info#{state => closed}
    end.

-spec get(handle(), binary(), binary()) -> {ok, Frame :: binary()} | not_found.
get(Handle, Bucket, Key) ->
    Native = native(Handle),
    case ?NATIVE(projection_get_cached(Native, Bucket, Key), ?CELLS) of
        miss -> sure(sexton_nif:projection_get(Native, Bucket, Key));
        Result -> sure(Result)
    end.

%% @doc The frame's clock, followed by its value or, without `value_column', by its state.
-spec head(handle(), binary(), binary(), #{value_column := boolean()}) -> {ok, binary()} | not_found.
head(Handle, Bucket, Key, #{value_column := Wanted}) when is_boolean(Wanted) ->
    case get(Handle, Bucket, Key) of
        {ok, <<2, _, HlcSize:16, Hlc:HlcSize/binary, Size:32, State:Size/binary, Rest/binary>>} ->
            case {Wanted, Rest} of
                {false, _} -> {ok, iolist_to_binary([<<HlcSize:16>>, Hlc, State])};
                {true, <<_:32, Value/binary>>} -> {ok, iolist_to_binary([<<HlcSize:16>>, Hlc, Value])};
                {true, _} -> not_found
            end;
        {ok, _} ->
            error({corrupt, <<"a cell's frame is not of version 2">>});
        not_found ->
            not_found
    end;
head(_, _, _, _) ->
    sexton_args:badarg("the options must be #{value_column => Boolean}").

%% @doc Stores all the frames or none. They survive a killed VM at once, and a power cut after {@link sync/1}.
-spec put_batch(handle(), [put()]) -> ok | error().
put_batch(Handle, Puts) -> write_batch(Handle, Puts, []).

%% @doc Puts and then deletes, all or none.
-spec write_batch(handle(), [put()], [cell()]) -> ok | error().
write_batch(Handle, Puts, Deletes) when length(Puts) >= 0, length(Deletes) >= 0 ->
    Native = native(Handle),
    ?NATIVE(projection_write(Native, Puts, Deletes), ?CELLS);
write_batch(_, _, _) ->
    sexton_args:badarg("a batch must be a list").

-spec delete(handle(), binary(), binary()) -> ok.
delete(Handle, Bucket, Key) -> sure(write_batch(Handle, [], [{Bucket, Key}])).

-spec sync(handle()) -> ok | error().
sync(Handle) -> sexton_nif:projection_sync(native(Handle)).

%% @doc The first `limit' (1,000) cells with `Low =< Key < High'. Other options are ignored.
-spec range(handle(), binary(), binary(), binary() | infinity, map()) -> {ok, [{binary(), binary()}]} | error().
range(Handle, Bucket, Low, High, Options) ->
    {Native, Limit} = {native(Handle), limit(limit, Options, 1000)},
    ?NATIVE(projection_range(Native, {Bucket, Low}, High, Limit), ?CELLS).

-spec cell_keys(handle(), scope()) -> [cell()].
cell_keys(Handle, Scope) -> cell_keys(Handle, Scope, #{}).

%% @doc The first `limit' cells in scope that sort after `cursor'.
-spec cell_keys(handle(), scope(), #{cursor => cell() | undefined, limit => pos_integer() | infinity}) -> [cell()].
cell_keys(Handle, Scope, Options) ->
    {Native, Limit} = {native(Handle), limit(limit, Options, infinity)},
    {ok, Cells} = sure(?NATIVE(projection_cells(Native, primary(Scope), cursor(Options), Limit), ?SCOPE)),
    Cells.

%% @doc Removes the entries of an index, in every table or in one.
-spec clear(handle(), {suffix, Index :: atom()} | {entity, Table :: binary(), Index :: atom()}) -> ok.
clear(Handle, {suffix, Index}) when is_atom(Index) ->
    sure(sexton_nif:projection_clear(native(Handle), {suffix, atom_to_binary(Index)}));
clear(Handle, {entity, Table, Index}) when is_binary(Table), is_atom(Index) ->
    sure(sexton_nif:projection_clear(native(Handle), {entity, Table, atom_to_binary(Index)}));
clear(_, _) ->
    sexton_args:badarg("the scope must be {suffix, Index} or {entity, Table, Index}").

-spec sweep(handle(), scope(), atom(), sexton:hlc()) -> swept().
sweep(Handle, Scope, Crdt, Stable) -> sweep(Handle, Scope, Crdt, Stable, #{}).

%% @doc Discards the emptied cells in scope whose time is below `Stable'. `Crdt' is the type of them all, by
%% name or by Bondy's module; one without a rule here gives `{error, {unsupported, Crdt}}'.
%%
%% It stops after `max_cells' that are or were emptied, and goes on from `cursor'. With `list', the result has
%% the discarded `cells', for the caller to drop from its caches.
-spec sweep(handle(), scope(), atom(), sexton:hlc(), #{
    max_cells => pos_integer() | infinity, cursor => cell() | undefined, list => boolean()
}) -> swept().
sweep(Handle, Scope, Crdt, Stable, Options) when is_atom(Crdt), is_integer(Stable), Stable >= 0, Stable < 1 bsl 64 ->
    {Native, Limit} = {native(Handle), limit(max_cells, Options, infinity)},
    List = maps:get(list, Options, false),
    case {maps:keys(maps:without([max_cells, cursor, list], Options)), emptied(atom_to_binary(Crdt))} of
        {[Unknown | _], _} -> {error, {unknown_option, Unknown}};
        _ when Limit =:= 0 -> {error, {bad_option, max_cells, Limit}};
        _ when not is_boolean(List) -> {error, {bad_option, list, List}};
        {[], unknown} -> {error, {unsupported, Crdt}};
        {[], Kind} ->
            Batch = fun(After, Size) ->
                ?NATIVE(projection_sweep(Native, primary(Scope), Kind, Stable, After, Size), ?SCOPE)
            end,
            Zeros = [{Count, 0} || Count <- [scanned, discarded, rewritten, skipped]],
            batches(Batch, cursor(Options), Limit, maps:from_list([{cells, []} || List] ++ Zeros))
    end;
sweep(_, _, _, _, _) ->
    sexton_args:badarg("the type must be an atom, and the stability point a timestamp").

batches(Batch, Cursor, Left, Before) ->
    case {Batch(Cursor, min(Left, ?BATCH)), Before} of
        {{ok, Scanned, Skipped, Cells, Next}, _} ->
            More = #{scanned => Scanned, skipped => Skipped, discarded => length(Cells), rewritten => 0},
            Add = fun(cells, Earlier) -> Cells ++ Earlier; (Count, Earlier) -> Earlier + map_get(Count, More) end,
            case Next of
                {resume, Last} when Left > Scanned -> batches(Batch, Last, Left - Scanned, maps:map(Add, Before));
                _ -> {ok, maps:map(Add, Before), Next}
            end;
        %% The caller must hear of the cells that have gone. It meets the error when it resumes.
        {_, #{cells := [_ | _]}} ->
            {ok, Before, {resume, Cursor}};
        {Error, _} ->
            Error
    end.

emptied(<<"bondy_oplog_crdt_", Name/binary>>) -> emptied(Name);
emptied(<<"lww_register">>) -> register;
emptied(<<"pn_counter">>) -> counter;
emptied(Flag) when Flag =:= <<"ew_flag">>; Flag =:= <<"dw_flag">> -> flag;
emptied(_) -> unknown.

%% The native side would take an index's scope too.
primary(all_primary) -> all_primary;
primary({Kind, _} = Scope) when Kind =:= entity; Kind =:= bucket -> Scope;
primary(_) -> error(badarg).

cursor(Options) -> maps:get(cursor, Options, undefined).

limit(Key, Options, Default) ->
    case is_map(Options) andalso maps:get(Key, Options, Default) of
        infinity -> ?UNLIMITED;
        Limit when is_integer(Limit), Limit >= 0 -> min(Limit, ?UNLIMITED);
        _ -> sexton_args:badarg(["the options must be a map, and its ", atom_to_list(Key), " a count or infinity"])
    end.

native(#projection{native = Native}) -> Native;
native(_) -> sexton_args:badarg("not a handle from sexton_bondy_projection:open/4").

sure({error, closed}) -> sexton_args:badarg("the projection is closed");
sure({error, Reason}) -> error(Reason);
sure(Result) -> Result.
