%% The callbacks of a single-node suite, whose groups are storages. Each case may take `?MINUTES'.
%% It defines functions, so it comes after the suite's `-import's.
-include("sexton_test.hrl").

-ifndef(MINUTES).
-define(MINUTES, 2).
-endif.

suite() -> [{timetrap, {minutes, ?MINUTES}}].

init_per_group(Storage, Config) -> sexton_case:set_storage(Storage, Config).
end_per_group(_, _) -> ok.
init_per_testcase(_, Config) -> sexton_case:setup(Config).
end_per_testcase(_, Config) -> sexton_case:cleanup(Config).
