%% @private The native calls. `native/sexton_nif' documents each.
-module(sexton_nif).

-export([check/0]).
-export([open/1, close/1, attach/2, has_applier/1, turn/1, recover/1, inject_panic/1]).
-export([write/6, write_heavy/6, request/3, request_heavy/3, abandon/2, take_error/1]).
-export([deliver/3, timer/2, connected/2, watch/2, open_changes/3]).
-export([needs_quorum/3, read_cached/4, read/4, page/6, tick/1, table/2, tables/1, disk_bytes/1]).
-export([quorum_plan/1, quorum_recovery/2, quorum_apply/2]).
-export([backup/2, restore/2, destroy/1]).
-export([shift_clock/1, count_atom/0, hlc_new/1, hlc_now/1, hlc_update/2, hlc_peek/1]).
-export([projection_open/4, projection_close/1, projection_info/1, projection_get_cached/3, projection_get/3]).
-export([projection_write/3, projection_sync/1, projection_range/4, projection_cells/4, projection_clear/2]).
-export([projection_sweep/6, bondy_stability/4, bondy_stability_heavy/4]).
-export_type([database/0, write/0, quorum/0, ttl/0]).

-on_load(load/0).

-type database() :: reference().
-type error() :: {error, term()}.
-type ticket() :: non_neg_integer().
-type write() :: {Table :: binary(), Realm :: term(), Key :: term(), sexton_op:native()}.
%% `default' leaves it to the table.
-type quorum() :: sexton:quorum() | default.
-type ttl() :: timeout() | default.
-type submitted() :: ticket() | ok | full | heavy | error().

-define(NIF, erlang:nif_error({nif_not_loaded, persistent_term:get(?MODULE, unknown)})).

%% The module loads even if the library does not, so that `open' can say why.
load() ->
    Priv = filename:join(filename:dirname(filename:dirname(code:which(?MODULE))), "priv"),
    Dir = case code:priv_dir(sexton) of {error, bad_name} -> Priv; Found -> Found end,
    case erlang:load_nif(filename:join(Dir, ?MODULE), 0) of
        ok -> ok;
        {error, {upgrade, _}} = Refused -> Refused;
        {error, {_, Why}} -> persistent_term:put(?MODULE, Why)
    end.

-spec check() -> ok | {error, {nif_not_loaded, string()}}.
check() ->
    try ?MODULE:hlc_new(0) of
        _ -> ok
    catch
        error:{nif_not_loaded, _} = Reason -> {error, Reason}
    end.

-spec open(map()) -> {ok, database()} | error().
open(_) -> ?NIF.

-spec close(database()) -> ok.
close(_) -> ?NIF.

-spec attach(database(), applier | sync | events | feed) -> ok.
attach(_, _) -> ?NIF.

-spec has_applier(database()) -> boolean().
has_applier(_) -> ?NIF.

-spec turn(database()) -> timeout() | {failed, term()}.
turn(_) -> ?NIF.

-spec recover(database()) -> ok | error().
recover(_) -> ?NIF.

-spec inject_panic(database()) -> ok.
inject_panic(_) -> ?NIF.

-spec write(database(), reference() | async, [write()], quorum(), ttl(), non_neg_integer()) -> submitted().
write(_, _, _, _, _, _) -> ?NIF.

-spec write_heavy(database(), reference() | async, [write()], quorum(), ttl(), non_neg_integer()) -> submitted().
write_heavy(_, _, _, _, _, _) -> ?NIF.

-spec request_heavy(database(), reference(), term()) -> ticket() | full | error().
request_heavy(_, _, _) -> ?NIF.

-spec request(database(), reference(), term()) -> ticket() | full | error().
request(_, _, _) -> ?NIF.

-spec abandon(database(), ticket()) -> boolean().
abandon(_, _) -> ?NIF.

-spec take_error(database()) -> ok | error().
take_error(_) -> ?NIF.

-spec deliver(database(), binary(), binary()) -> ok | full.
deliver(_, _, _) -> ?NIF.

-spec timer(database(), sync | compaction | reclaim | retirement) -> ok.
timer(_, _) -> ?NIF.

-spec connected(database(), [binary()] | nil) -> ok.
connected(_, _) -> ?NIF.

-spec watch(database(), [binary()]) -> ok.
watch(_, _) -> ?NIF.

-spec open_changes(database(), list(), non_neg_integer()) -> {ok, list()} | error().
open_changes(_, _, _) -> ?NIF.

-spec needs_quorum(database(), binary(), r | w) -> boolean().
needs_quorum(_, _, _) -> ?NIF.

-spec read_cached(database(), binary(), term(), term()) -> {ok, {term(), sexton:hlc()}} | miss | quorum | error().
read_cached(_, _, _, _) -> ?NIF.

-spec read(database(), binary(), term(), term()) -> {ok, {term(), sexton:hlc()}} | error().
read(_, _, _, _) -> ?NIF.

-spec page(database(), binary(), binary() | all, binary(), binary() | infinity, pos_integer()) ->
    {ok, [sexton:row()], binary() | undefined} | error().
page(_, _, _, _, _, _) -> ?NIF.

-spec tick(database()) -> {ok, sexton:hlc()} | miss.
tick(_) -> ?NIF.

-spec table(database(), binary()) -> {ok, {binary(), sexton:crdt()}} | error().
table(_, _) -> ?NIF.

-spec tables(database()) -> {ok, [binary()]} | error().
tables(_) -> ?NIF.

-spec disk_bytes(database()) -> non_neg_integer().
disk_bytes(_) -> ?NIF.

-spec quorum_plan(term()) -> {ok, sexton_quorum:plan()} | error().
quorum_plan(_) -> ?NIF.

-spec quorum_recovery(term(), term()) -> {ok, sexton_quorum:recovery()} | error().
quorum_recovery(_, _) -> ?NIF.

-spec quorum_apply(term(), term()) -> {ok, sexton_quorum:cluster()} | error().
quorum_apply(_, _) -> ?NIF.

-spec backup(database(), binary()) -> ok | error().
backup(_, _) -> ?NIF.

-spec restore(binary(), binary()) -> ok | error().
restore(_, _) -> ?NIF.

-spec destroy(binary()) -> ok | error().
destroy(_) -> ?NIF.

-spec shift_clock(integer()) -> ok.
shift_clock(_) -> ?NIF.

-spec count_atom() -> non_neg_integer().
count_atom() -> ?NIF.

-spec hlc_new(sexton:hlc()) -> reference().
hlc_new(_) -> ?NIF.

-spec hlc_now(reference()) -> sexton:hlc().
hlc_now(_) -> ?NIF.

-spec hlc_update(reference(), sexton:hlc()) -> sexton:hlc().
hlc_update(_, _) -> ?NIF.

-spec hlc_peek(reference()) -> sexton:hlc().
hlc_peek(_) -> ?NIF.

-spec projection_open(binary(), pid(), pos_integer(), boolean()) -> {ok, reference()} | error().
projection_open(_, _, _, _) -> ?NIF.

-spec projection_close(reference()) -> ok.
projection_close(_) -> ?NIF.

-spec projection_info(reference()) -> {ok, {pos_integer(), non_neg_integer()}} | error().
projection_info(_) -> ?NIF.

-spec projection_get_cached(reference(), binary(), binary()) -> {ok, binary()} | not_found | miss | error().
projection_get_cached(_, _, _) -> ?NIF.

-spec projection_get(reference(), binary(), binary()) -> {ok, binary()} | not_found | error().
projection_get(_, _, _) -> ?NIF.

-spec projection_write(reference(), list(), list()) -> ok | error().
projection_write(_, _, _) -> ?NIF.

-spec projection_sync(reference()) -> ok | error().
projection_sync(_) -> ?NIF.

-spec projection_range(reference(), {binary(), binary()}, binary() | infinity, non_neg_integer()) ->
    {ok, list()} | error().
projection_range(_, _, _, _) -> ?NIF.

-spec projection_cells(reference(), term(), term(), non_neg_integer()) -> {ok, list()} | error().
projection_cells(_, _, _, _) -> ?NIF.

-spec projection_clear(reference(), term()) -> ok | error().
projection_clear(_, _) -> ?NIF.

-spec projection_sweep(reference(), term(), register | counter | flag, sexton:hlc(), term(), pos_integer()) ->
    {ok, non_neg_integer(), non_neg_integer(), list(), done | {resume, term()}} | error().
projection_sweep(_, _, _, _, _, _) -> ?NIF.

-spec bondy_stability([map()], list(), [binary()], sexton:hlc()) -> {ok, sexton:hlc()} | heavy | error().
bondy_stability(_, _, _, _) -> ?NIF.

-spec bondy_stability_heavy([map()], list(), [binary()], sexton:hlc()) -> {ok, sexton:hlc()} | error().
bondy_stability_heavy(_, _, _, _) -> ?NIF.
