defmodule Tokens.Application do
  @moduledoc false
  use Application

  @impl true
  def start(_type, _args) do
    children = [
      {:sexton, name: :auth, dir: "data/auth", tables: [tokens: [ttl: :timer.hours(1)]]}
    ]

    Supervisor.start_link(children, strategy: :one_for_one)
  end
end
