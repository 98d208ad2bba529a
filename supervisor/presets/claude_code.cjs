// Preloaded by Node: gives Claude Code the run's settings file, for which its ACP adapter has no argument.
// `--settings` is merged over the user's and the project's settings, and under an administrator's.

const settings = process.env.TALLYGATE_CLAUDE_SETTINGS;
const program = process.argv[1] ?? "";

if (settings && /@anthropic-ai\/claude-(agent-sdk|code)\/cli\.js$/.test(program)) {
  if (!process.argv.includes("--settings")) process.argv.splice(2, 0, "--settings", settings);
  // Its tools get the user's own options.
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/--require "[^"]*claude_code\.cjs" ?/, "");
}
