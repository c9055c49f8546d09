%% @doc A replicated key-value store whose deletes stay deleted.
%%
%% A malformed argument raises `badarg'. A condition is `{error, Reason}', which {@link format_error/1}
%% turns into a sentence with the remedy. Options are maps or keyword lists, and times are milliseconds.
-module(sexton).

-export([open/2, close/1, child_spec/1, open_table/2, open_table/3, alter_table/2, close_table/1, tables/1, info/1]).
-export([put/4, put/5, delete/3, delete/4, apply/4, apply/5, apply_many/1, apply_many/2]).
-export([apply_async/4, apply_async/5, await/1, await/2, await/3]).
-export([apply_batch/4, apply_batch/5, apply_batch_async/4, apply_batch_async/5]).
-export([map_update/4, map_update/5, counter_inc/4, counter_inc/5, reconcile/4, reconcile/5, tick/1]).
-export([read/3, read/4, range/4, range/5, range_all/5, list/2, fold/6, fold/7, fold_all/3, fold_all/4, unfold_key/1]).
-export([delete_range/4, delete_range/5, delete_realm/2, delete_realm/3, erase/2, erase/3, erasures/1]).
-export([snapshot/2, release_snapshot/2, snapshots/1, versions/3, plan/1]).
-export([shard_count/1, shard_for/3, subscribe/1, unsubscribe/1]).
-export([await_ready/2, join/2, join/3, leave/2, members/1, sync/1]).
-export([stability_point/1, reclaim/1, compact/1, retire/1]).
-export([status/1, why/1, why/3, explain/1, explain/3, metrics/0, metrics/1, format_error/1]).
-export([strays/1, adopt_strays/2, discard_strays/2, backup/2, restore/2, destroy/1]).

-export_type([db/0, table/0, options/0, crdt/0, op/0, hlc/0, row/0, quorum/0, stall/0, status/0, stray/0]).
-export_type([change/0, plan/0, receipt/0, target/0]).

-import(sexton_resolve, [with_db/2, with_table/2, with_options/3]).

-include("sexton.hrl").

-type db() :: sexton_registry:db() | atom().
-type table() :: sexton_registry:table() | {db(), atom()}.
-type options() :: #{atom() => term()} | [{atom(), term()} | atom()].
-type realm() :: binary().
-type key() :: binary().
-type hlc() :: non_neg_integer().
-type row() :: {key(), Value :: term(), hlc()}.
-type quorum() :: pos_integer() | quorum | all.
-type error() :: {error, Reason :: term()}.
-type crdt() ::
    lww_register | mv_register | max_register | min_register | g_counter | pn_counter | g_set | two_p_set
    | aw_set | rw_set | aw_map | rw_map | ew_flag | dw_flag.
-type op() ::
    {set, term()} | {set, hlc(), term()} | clear | {clear, hlc()} | {inc, integer()} | {add | rmv, term()}
    | {put, term(), term()} | enable | disable | {batch, [op()]}.
-type change() :: op() | {delete_range, key(), key() | infinity}.
-type target() :: {table(), realm()} | {table(), realm(), key()} | {table(), realm(), key(), key() | infinity}.
-type obstacle() :: Member :: atom() | {snapshot, term()} | {strays, atom()}.
-type receipt() :: #{
    id := term(),
    hlc := hlc(),
    since := UnixMillis :: integer(),
    members := #{atom() => UnixMillis :: integer()},
    unverified := [atom()],
    waiting_for := [obstacle()]
}.
-type plan() :: #{
    fits := boolean(),
    unsafe := boolean(),
    no_quorum := boolean(),
    lagging := [atom()],
    absent := [atom()],
    blocked_by := #{{realm(), key()} => [atom()]},
    snapshots := #{term() => Bytes :: non_neg_integer()},
    retained_bytes := non_neg_integer(),
    reclaimed_bytes := non_neg_integer()
}.
-type stall() ::
    idle | no_members | {unconfirmed, [atom()]} | {diverged, atom()} | unservable | membership_unavailable
    | no_applier.
-type member() :: #{
    address := node(),
    in_touch := boolean(),
    confirmed := boolean(),
    last_seen := UnixMillis :: integer() | undefined,
    behind := non_neg_integer(),
    held_since := UnixMillis :: integer() | undefined,
    held_bytes := non_neg_integer(),
    clock_skew := integer()
}.
-type status() :: #{
    name := atom(),
    state := ready | bootstrapping | removed | failed,
    cluster := boolean(),
    stability := {ok, hlc()} | {error, stall()},
    held_by := [atom()],
    tombstones := non_neg_integer(),
    history := non_neg_integer(),
    strays := non_neg_integer(),
    epochs := non_neg_integer(),
    disk_bytes := non_neg_integer(),
    origin := binary(),
    members := #{atom() => member()},
    bootstrap := #{sponsor := node() | undefined, rows := non_neg_integer(), bytes := non_neg_integer()} | undefined,
    snapshots := #{term() => #{taken_by := atom(), held_since := integer(), held_bytes := non_neg_integer()}},
    erasures := #{term() => #{since := UnixMillis :: integer(), waiting_for := [obstacle()]}},
    over_budget := #{Table :: atom() => plan()},
    failure => term()
}.
-type stray() :: #{id := binary(), table := atom(), realm := realm(), key := key(), op := change(), hlc := hlc()}.

%%% Databases and tables

%% @doc Opens a database, and starts the application if need be. It never waits for peers.
-spec open(atom(), options()) -> {ok, db()} | error().
open(Name, Options) when is_atom(Name) ->
    Pairs = sexton_options:pairs(Options),
    case application:ensure_all_started(sexton) of
        {ok, _} ->
            case sexton_sup:start_database(Name, Pairs) of
                {ok, _} -> with_db(Name, fun(Db) -> {ok, Db} end);
                Error -> Error
            end;
        Error ->
            Error
    end;
open(_, _) ->
    sexton_args:badarg("the database's name must be an atom").

%% @doc Commits what is queued, and returns once the directory is free. Closing twice is fine.
-spec close(db()) -> ok.
close(Db) ->
    _ = with_db(Db, fun sexton_db_sup:stop/1),
    ok.

%% @doc A database for your own supervision tree. The options are those of {@link open/2}, and `name'.
-spec child_spec(options()) -> supervisor:child_spec().
child_spec(Options) ->
    case lists:keytake(name, 1, sexton_options:anchored(Options)) of
        {value, {name, Name}, Rest} when is_atom(Name) ->
            Start = {sexton_db_sup, start_link, [Name, Rest]},
            #{id => {?MODULE, Name}, start => Start, restart => transient, type => supervisor};
        _ ->
            sexton_args:badarg("the options must give the database's name, an atom")
    end.

-spec open_table(db(), atom()) -> {ok, table()} | error().
open_table(Db, Name) -> open_table(Db, Name, #{}).

%% @doc Declares a table on every member, unless it is declared already, and returns its handle.
-spec open_table(db(), atom(), options()) -> {ok, table()} | error().
open_table(Db, Name, Options) when is_atom(Name) ->
    with_db(Db, fun(#sexton_db{name = DbName, native = Native, options = Defaults} = Found) ->
        case sexton_options:table(Options, Defaults) of
            {ok, {Crdt, Settings}} ->
                case request(Found, {declare, atom_to_binary(Name), Crdt, Settings}) of
                    {ok, {Id, _}} ->
                        {ok, #sexton_table{native = Native, id = Id, crdt = Crdt, name = Name, db = DbName}};
                    Error ->
                        Error
                end;
            Error ->
                Error
        end
    end);
open_table(_, _, _) ->
    sexton_args:badarg("the table's name must be an atom").

%% @doc Changes a table's `ttl' for later writes, or its `versions', on every member.
-spec alter_table(table(), options()) -> ok | error().
alter_table(Table, Options) ->
    case sexton_options:settings(Options) of
        {ok, Settings} -> of_table(Table, fun(Id) -> {alter, Id, Settings} end);
        Error -> Error
    end.

%% @doc Does nothing, since a handle holds no resource. For programs written against `bondy_db'.
-spec close_table(table()) -> ok.
close_table(Table) ->
    _ = sexton_registry:table(Table),
    ok.

%% @doc The names of the tables declared on any member, sorted.
-spec tables(db()) -> [atom()] | error().
tables(Db) ->
    with_db(Db, fun(#sexton_db{native = Native}) ->
        case sexton_nif:tables(Native) of
            {ok, Names} -> sexton_names:atoms(Names);
            Error -> Error
        end
    end).

%% @doc A database's options, or a table's name, CRDT and settings.
-spec info(db() | table()) -> map() | error().
info(Db) when is_atom(Db); is_record(Db, sexton_db) ->
    with_db(Db, fun(#sexton_db{name = Name, options = Options} = Found) ->
        case tables(Found) of
            {error, _} = Error -> Error;
            Tables -> Options#{kind => db, name => Name, tables => Tables, opts => Options}
        end
    end);
info(Table) ->
    with_table(Table, fun(#sexton_table{name = Name, db = Db, crdt = Crdt} = Found) ->
        Info = #{kind => table, name => Name, db_name => Db, entity_type => Name, crdt => Crdt},
        case of_table(Found, fun(Id) -> {settings, Id} end) of
            {ok, {Ttl, {R, W, Budget}}} -> Info#{ttl => Ttl, versions => #{r => R, w => W, budget => Budget}};
            {ok, {Ttl, undefined}} -> Info#{ttl => Ttl, versions => undefined};
            Error -> Error
        end
    end).

%%% Writes. Each takes `timeout', `ttl' and `w' in its last form.

-spec put(table(), realm(), key(), term()) -> ok | error().
put(Table, Realm, Key, Value) -> put(Table, Realm, Key, Value, #{}).

%% @doc Sets a register.
-spec put(table(), realm(), key(), term(), options()) -> ok | error().
put(Table, Realm, Key, Value, Options) -> apply(Table, Realm, Key, {set, Value}, Options).

-spec delete(table(), realm(), key()) -> ok | error().
delete(Table, Realm, Key) -> delete(Table, Realm, Key, #{}).

%% @doc Hides the value at once. On a set or map, removes the entries that this member has seen.
-spec delete(table(), realm(), key(), options()) -> ok | error().
delete(Table, Realm, Key, Options) -> apply(Table, Realm, Key, clear, Options).

-spec delete_range(table(), realm(), key(), key() | infinity) -> ok | error().
delete_range(Table, Realm, Low, High) -> delete_range(Table, Realm, Low, High, #{}).

%% @doc Hides every key with `Low =< Key < High' at once, in one event, on a table of any type.
-spec delete_range(table(), realm(), key(), key() | infinity, options()) -> ok | error().
delete_range(Table, Realm, Low, High, Options) -> sexton_data:delete_range(Table, Realm, Low, High, Options).

-spec delete_realm(table(), realm()) -> ok | error().
delete_realm(Table, Realm) -> delete_realm(Table, Realm, #{}).

%% @doc A range delete over a whole realm.
-spec delete_realm(table(), realm(), options()) -> ok | error().
delete_realm(Table, Realm, Options) -> delete_range(Table, Realm, <<>>, infinity, Options).

-spec apply(table(), realm(), key(), op()) -> ok | error().
apply(Table, Realm, Key, Op) -> apply(Table, Realm, Key, Op, #{}).

%% @doc Applies one operation of the table's CRDT.
-spec apply(table(), realm(), key(), op(), options()) -> ok | error().
apply(Table, Realm, Key, Op, Options) -> sexton_data:write(Table, Realm, Key, Op, wait, Options).

-spec apply_many([{table(), realm(), key(), op()}]) -> ok | error().
apply_many(Writes) -> apply_many(Writes, #{}).

%% @doc Applies operations in order, all or none, on every member. They must be in one database.
-spec apply_many([{table(), realm(), key(), op()}], options()) -> ok | error().
apply_many(Writes, Options) -> sexton_data:write_many(Writes, Options).

-spec apply_async(table(), realm(), key(), op()) -> ok | error().
apply_async(Table, Realm, Key, Op) -> apply_async(Table, Realm, Key, Op, #{}).

%% @doc Returns once the write is queued, and blocks while the queue is full. With `w' above 1 it waits.
-spec apply_async(table(), realm(), key(), op(), options()) -> ok | error().
apply_async(Table, Realm, Key, Op, Options) -> sexton_data:write(Table, Realm, Key, Op, async, Options).

-spec await(table()) -> ok | error().
await(Table) -> await(Table, #{}).

%% @doc Returns when the caller's earlier writes to the database are committed, or with their first error.
-spec await(table(), options()) -> ok | error().
await(Table, Options) -> sexton_data:await(Table, Options).

%% @doc The same as {@link await/1}. For programs written against `bondy_db'.
-spec await(table(), realm(), key()) -> ok | error().
await(Table, Realm, Key) ->
    sexton_args:check_cell(Realm, Key),
    await(Table).

-spec apply_batch(table(), realm(), key(), [op()]) -> ok | error().
apply_batch(Table, Realm, Key, Ops) -> apply_batch(Table, Realm, Key, Ops, #{}).

%% @doc Applies operations to one set, map or flag as one event. They do not see each other.
-spec apply_batch(table(), realm(), key(), [op()], options()) -> ok | error().
apply_batch(Table, Realm, Key, Ops, Options) -> apply(Table, Realm, Key, {batch, Ops}, Options).

-spec apply_batch_async(table(), realm(), key(), [op()]) -> ok | error().
apply_batch_async(Table, Realm, Key, Ops) -> apply_batch_async(Table, Realm, Key, Ops, #{}).

-spec apply_batch_async(table(), realm(), key(), [op()], options()) -> ok | error().
apply_batch_async(Table, Realm, Key, Ops, Options) -> apply_async(Table, Realm, Key, {batch, Ops}, Options).

-spec map_update(table(), realm(), key(), #{put => map(), rmv => list()}) -> ok | error().
map_update(Table, Realm, Key, Edit) -> map_update(Table, Realm, Key, Edit, #{}).

%% @doc Puts and removes fields of one map, as a batch.
-spec map_update(table(), realm(), key(), #{put => map(), rmv => list()}, options()) -> ok | error().
map_update(Table, Realm, Key, Edit, Options) ->
    case sexton_op:map_edit(Edit) of
        {error, _} = Error -> Error;
        Ops -> apply_batch(Table, Realm, Key, Ops, Options)
    end.

-spec counter_inc(table(), realm(), key(), integer()) -> ok | error().
counter_inc(Table, Realm, Key, Delta) -> counter_inc(Table, Realm, Key, Delta, #{}).

%% @doc Adds to a counter. One that would leave the signed 64-bit range gives `{error, overflow}'.
-spec counter_inc(table(), realm(), key(), integer(), options()) -> ok | error().
counter_inc(Table, Realm, Key, Delta, Options) -> apply(Table, Realm, Key, {inc, Delta}, Options).

-spec reconcile(table(), realm(), key(), term()) -> ok | error().
reconcile(Table, Realm, Key, Value) -> reconcile(Table, Realm, Key, Value, #{}).

%% @doc Sets a register unless it holds exactly this value. The read and the write are not atomic.
-spec reconcile(table(), realm(), key(), term(), options()) -> ok | error().
reconcile(Table, Realm, Key, Value, Options) -> sexton_data:reconcile(Table, Realm, Key, Value, Options).

%% @doc A fresh timestamp from the database's clock, which never goes back, across restarts too.
-spec tick(table()) -> hlc() | error().
tick(Table) ->
    with_table(Table, fun(#sexton_table{native = Native}) ->
        case sexton_nif:tick(Native) of
            {ok, Hlc} -> Hlc;
            miss -> case sexton_call:request(Native, tick, infinity) of {ok, Hlc} -> Hlc; Error -> Error end
        end
    end).

%%% Reads

-spec read(table(), realm(), key()) -> {ok, {term(), hlc()}} | error().
read(Table, Realm, Key) -> sexton_read:read(Table, Realm, Key).

%% @doc Reads a key, or gives `{error, not_found}'. With `r' it sees all that so many members hold, and with
%% `snapshot' what the key held then.
-spec read(table(), realm(), key(), options()) -> {ok, {term(), hlc()}} | error().
read(Table, Realm, Key, Options) -> sexton_read:read(Table, Realm, Key, Options).

-spec range(table(), realm(), key(), key() | infinity) -> {ok, [row()]} | error().
range(Table, Realm, Low, High) -> range(Table, Realm, Low, High, #{}).

%% @doc The rows with `Low =< Key < High', in key order: all of them, unless `limit' is given.
-spec range(table(), realm(), key(), key() | infinity, options()) -> {ok, [row()]} | error().
range(Table, Realm, Low, High, Options) -> sexton_read:range(Table, Realm, Low, High, Options).

%% @doc The same as {@link range/5}. For programs written against `bondy_db'.
-spec range_all(table(), realm(), key(), key() | infinity, options()) -> {ok, [row()]} | error().
range_all(Table, Realm, Low, High, Options) -> range(Table, Realm, Low, High, Options).

%% @doc Every row of a realm, in key order.
-spec list(table(), realm()) -> {ok, [row()]} | error().
list(Table, Realm) -> range(Table, Realm, <<>>, infinity).

-spec fold(table(), realm(), key(), key() | infinity, fun((row(), Acc) -> Acc), Acc) -> {ok, Acc} | error().
fold(Table, Realm, Low, High, Fun, Acc) -> fold(Table, Realm, Low, High, Fun, Acc, #{}).

%% @doc Folds over a range in key order, `limit' rows at a time. `Fun' may write and delete.
-spec fold(table(), realm(), key(), key() | infinity, fun((row(), Acc) -> Acc), Acc, options()) ->
    {ok, Acc} | error().
fold(Table, Realm, Low, High, Fun, Acc, Options) ->
    sexton_read:fold(Table, {realm, Realm}, Low, High, Fun, Acc, Options).

-spec fold_all(table(), fun((row(), Acc) -> Acc), Acc) -> {ok, Acc} | error().
fold_all(Table, Fun, Acc) -> fold_all(Table, Fun, Acc, #{}).

%% @doc Folds over every realm. A row's key holds its realm too: see {@link unfold_key/1}.
-spec fold_all(table(), fun((row(), Acc) -> Acc), Acc, options()) -> {ok, Acc} | error().
fold_all(Table, Fun, Acc, Options) -> sexton_read:fold(Table, all, <<>>, infinity, Fun, Acc, Options).

-spec unfold_key(binary()) -> {realm(), key()}.
unfold_key(Folded) ->
    case is_binary(Folded) andalso binary:split(Folded, <<0>>) of
        [Realm, Key] -> {Realm, Key};
        _ -> sexton_args:badarg("not a key from sexton:fold_all/4")
    end.

%% @doc Always 1, since a database is one shard. For programs written against `bondy_db'.
-spec shard_count(table()) -> 1 | error().
shard_count(Table) -> with_table(Table, fun(_) -> 1 end).

%% @doc Always 0. For programs written against `bondy_db'.
-spec shard_for(table(), realm(), key()) -> 0 | error().
shard_for(Table, Realm, Key) ->
    sexton_args:check_cell(Realm, Key),
    with_table(Table, fun(_) -> 0 end).

%% @doc Sends the caller `{sexton, Ref, Change}' for each change to the table, or `{sexton, Ref, reset}'
%% where changes were skipped.
-spec subscribe(table()) -> {ok, reference()} | error().
subscribe(Table) -> with_table(Table, fun sexton_feed:subscribe/1).

-spec unsubscribe(reference()) -> ok.
unsubscribe(Ref) when is_reference(Ref) -> sexton_feed:unsubscribe(Ref);
unsubscribe(_) -> sexton_args:badarg("not a reference from sexton:subscribe/1").

%%% Versions and snapshots

%% @doc The versions of a key that this member holds, newest first.
-spec versions(table(), realm(), key()) -> {ok, [{{value, term()} | deleted, hlc()}]} | error().
versions(Table, Realm, Key) ->
    sexton_args:check_cell(Realm, Key),
    of_table(Table, fun(Id) -> {versions, Id, Realm, Key} end).

%% @doc What a sweep would drop from a versioned table now, and what holds the rest. It changes nothing.
-spec plan(table()) -> {ok, plan()} | error().
plan(Table) ->
    case of_table(Table, fun(Id) -> {plan, Id} end) of
        {ok, Plan} -> {ok, sexton_names:in_plan(Plan)};
        Error -> Error
    end.

%% @doc Pins every versioned table at what this member has applied, until the snapshot is released.
-spec snapshot(db(), term()) -> ok | error().
snapshot(Db, Name) -> when_serving(Db, {pin, sexton_op:label(Name)}).

%% @doc Lets a snapshot's versions go, on every member. Releasing twice is fine.
-spec release_snapshot(db(), term()) -> ok | error().
release_snapshot(Db, Name) -> when_serving(Db, {unpin, sexton_op:label(Name)}).

%% @doc The snapshots' names, sorted. {@link status/1} says what each holds.
-spec snapshots(db()) -> [term()] | error().
snapshots(Db) -> listed(fun(Names) -> lists:sort(lists:uniq(Names)) end, request(Db, snapshots)).

%%% Erasure

-spec erase(db(), [target()]) -> {ok, receipt()} | error().
erase(Db, Targets) -> erase(Db, Targets, #{}).

%% @doc Deletes keys, ranges or realms, and returns a receipt once no member's files hold what that beat.
%% After `timeout' it goes on by itself; call again with the same `id' to wait for it.
-spec erase(db(), [target()], options()) -> {ok, receipt()} | error().
erase(Db, Targets, Options) -> with_db(Db, fun(Found) -> sexton_data:erase(Found, Targets, Options) end).

%% @doc Every erasure, oldest first. One with nothing in `waiting_for' is finished.
-spec erasures(db()) -> [receipt()] | error().
erasures(Db) -> with_db(Db, fun sexton_status:erasures/1).

%%% Members

%% @doc Waits until this member has synced with a majority, itself included, since it opened.
-spec await_ready(db(), timeout()) -> ok | error().
await_ready(Db, Timeout) when Timeout =:= infinity; is_integer(Timeout), Timeout >= 0, Timeout < 1 bsl 32 ->
    with_db(Db, fun(#sexton_db{native = Native}) -> sexton_call:wait(Native, {await_ready}, Timeout) end);
await_ready(_, _) ->
    sexton_args:badarg("the timeout must be milliseconds or infinity").

-spec join(db(), node()) -> {ok, #{replayed := non_neg_integer(), set_aside := non_neg_integer()}} | error().
join(Db, Node) -> join(Db, Node, #{}).

%% @doc Returns once this node is in `Node''s group. If it holds writes that the group lacks, `data' must
%% say whether to `merge' or `discard' them.
-spec join(db(), node(), options()) ->
    {ok, #{replayed := non_neg_integer(), set_aside := non_neg_integer()}} | error().
join(Db, Node, Options) when is_atom(Node) ->
    Defaults = #{data => refuse, timeout => infinity},
    with_options(Options, Defaults, fun(#{data := Data, timeout := Timeout}) ->
        request(Db, {join, atom_to_binary(Node), Data}, Timeout)
    end);
join(_, _, _) ->
    sexton_args:badarg("the node must be an atom").

%% @doc Removes a member, dead or alive. A member that removes itself first hands over its events.
-spec leave(db(), atom()) -> ok | error().
leave(Db, Name) when is_atom(Name) -> request(Db, {leave, atom_to_binary(Name)});
leave(_, _) -> sexton_args:badarg("the member's name must be an atom").

%% @doc The members' names, sorted, this one included.
-spec members(db()) -> [atom()] | error().
members(Db) -> listed(fun sexton_names:atoms/1, request(Db, members)).

%% @doc Exchanges events and reports until all that this member held at the call is stable.
-spec sync(db()) -> ok | error().
sync(Db) -> request(Db, sync).

%%% Reclamation. All of it also happens by itself.

%% @doc The time below which every event held here is stable.
-spec stability_point(db()) -> {ok, hlc()} | {error, stall() | term()}.
stability_point(Db) -> reclamation(Db, stability_point).

%% @doc Makes a checkpoint and one whole sweep.
-spec reclaim(db()) -> {ok, #{scanned | discarded | rewritten | skipped | versions => non_neg_integer()}} | error().
reclaim(Db) -> reclamation(Db, reclaim).

%% @doc Makes a checkpoint, and drops stable events from history.
-spec compact(db()) -> {ok, #{trimmed := non_neg_integer()}} | error().
compact(Db) -> reclamation(Db, compact).

%% @doc Drops the epochs that no member claims from every frontier. Every member must answer.
-spec retire(db()) -> {ok, #{retired := non_neg_integer()}} | error().
retire(Db) -> request(Db, retire).

-spec status(db()) -> status() | error().
status(Db) -> with_db(Db, fun sexton_status:status/1).

%% @doc Prints what holds reclamation, and what to do.
-spec why(db()) -> ok | error().
why(Db) -> print(explain(Db)).

%% @doc Prints what holds one key's tombstone, and what to do.
-spec why(table(), realm(), key()) -> ok | error().
why(Table, Realm, Key) -> print(explain(Table, Realm, Key)).

%% @doc The text that {@link why/1} prints.
-spec explain(db()) -> string() | error().
explain(Db) -> with_db(Db, fun sexton_explain:database/1).

%% @doc The text that {@link why/3} prints.
-spec explain(table(), realm(), key()) -> string() | error().
explain(Table, Realm, Key) -> with_table(Table, fun(Found) -> sexton_explain:cell(Found, Realm, Key) end).

-spec metrics() -> binary().
metrics() -> metrics(all).

%% @doc The status of one, several or `all' open databases as Prometheus text, for your own endpoint.
-spec metrics(db() | [db()] | all) -> binary().
metrics(Dbs) -> sexton_metrics:prometheus(Dbs).

%% @doc A sentence for an error's reason, with the remedy.
-spec format_error(term()) -> string().
format_error(Reason) -> sexton_error:format(Reason).

%%% Strays and directories

%% @doc The writes that the group could not take in, and that await a decision.
-spec strays(db()) -> [stray()] | error().
strays(Db) -> with_db(Db, fun sexton_status:strays/1).

%% @doc Issues strays as new writes, which beat whatever their keys hold now.
-spec adopt_strays(db(), [binary()] | all) -> ok | error().
adopt_strays(Db, Ids) -> with_db(Db, fun(Found) -> sexton_status:settle_strays(Found, adopt_strays, Ids) end).

-spec discard_strays(db(), [binary()] | all) -> ok | error().
discard_strays(Db, Ids) -> with_db(Db, fun(Found) -> sexton_status:settle_strays(Found, discard_strays, Ids) end).

%% @doc Writes a consistent copy to a new or empty directory, while the database runs.
-spec backup(db(), file:filename_all()) -> ok | error().
backup(Db, Dir) ->
    Path = sexton_options:path(Dir),
    with_db(Db, fun(#sexton_db{native = Native} = Found) ->
        case request(Found, barrier) of
            ok -> sexton_nif:backup(Native, Path);
            Error -> Error
        end
    end).

%% @doc Turns back time: copies a backup to `Dir', which founds a new group of one when it is opened.
-spec restore(file:filename_all(), file:filename_all()) -> ok | error().
restore(BackupDir, Dir) -> sexton_nif:restore(sexton_options:path(BackupDir), sexton_options:path(Dir)).

%% @doc Removes a database's files. It refuses a directory that is open, or is not a Sexton database.
-spec destroy(file:filename_all()) -> ok | error().
destroy(Dir) -> sexton_nif:destroy(sexton_options:path(Dir)).

%%% Internal

request(Db, Request) ->
    request(Db, Request, infinity).

request(Db, Request, Timeout) ->
    with_db(Db, fun(#sexton_db{native = Native}) -> sexton_call:request(Native, Request, Timeout) end).

when_serving(Db, Request) ->
    with_db(Db, fun(#sexton_db{native = Native}) -> serving(Native, Request) end).

of_table(Table, Request) ->
    with_table(Table, fun(#sexton_table{native = Native, id = Id}) -> serving(Native, Request(Id)) end).

serving(Native, Request) ->
    sexton_call:serving(Native, ?TIMEOUT, fun() -> sexton_call:request(Native, Request, infinity) end).

listed(Sort, {ok, Names}) -> Sort(Names);
listed(_Sort, Error) -> Error.

reclamation(Db, Request) ->
    with_db(Db, fun(#sexton_db{native = Native} = Found) ->
        case sexton_nif:has_applier(Native) of
            true -> request(Found, Request);
            false -> {error, no_applier}
        end
    end).

print({error, _} = Error) -> Error;
print(Text) -> io:put_chars(Text).
