%% The benchmark's rows as Bondy's register cells, in a store that has the adapter's calls.
-module(bench_bondy_cells).

-export([bucket/0, live/1, cleared/1, put_many/3, pages/4, fold/4]).

-define(HLC, (1 bsl 56)).
-define(PAGE, 1000).

bucket() -> <<"rows">>.

live(Ids) -> cells([bench_rows:row(Id) || Id <- Ids]).

cells(Rows) -> [{bucket(), Key, bondy_frames:set(?HLC, Value)} || {Key, Value} <- Rows].

cleared(Rows) -> [{bucket(), Key, bondy_frames:cleared(?HLC + 1)} || {Key, _} <- Rows].

put_many(Store, Shard, Rows) -> Store:put_batch(Shard, cells(Rows)).

pages(Store, Shard, Fun, Acc) -> pages(Store, Shard, Fun, Acc, <<>>).

pages(Store, Shard, Fun, Acc, Low) ->
    case Store:range(Shard, bucket(), Low, ?PAGE) of
        Page when length(Page) < ?PAGE -> Fun(Page, Acc);
        Page -> pages(Store, Shard, Fun, Fun(Page, Acc), <<(element(1, lists:last(Page)))/binary, 0>>)
    end.

fold(Store, Shard, Fun, Acc) ->
    Row = fun({Key, Frame}, Folded) -> Fun(Key, binary_to_term(element(3, bondy_frames:columns(Frame))), Folded) end,
    pages(Store, Shard, fun(Page, Folded) -> lists:foldl(Row, Folded, Page) end, Acc).
