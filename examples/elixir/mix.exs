defmodule Tokens.MixProject do
  use Mix.Project

  def project do
    [app: :tokens, version: "1.0.0", elixir: "~> 1.14", deps: deps()]
  end

  def application do
    [mod: {Tokens.Application, []}, extra_applications: [:crypto]]
  end

  # The repository that this example is in. In a project of your own, give its address.
  defp deps do
    [{:sexton, git: System.get_env("SEXTON_GIT", Path.expand("../..", __DIR__)), branch: "main"}]
  end
end
