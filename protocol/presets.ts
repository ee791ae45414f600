/** The hosts that each public service's own clients call. A preset may gain hosts. */
export const PRESETS = {
  npm: ['registry.npmjs.org', 'registry.yarnpkg.com', 'repo.yarnpkg.com'],
  pypi: ['pypi.org', 'files.pythonhosted.org'],
  conda: ['conda.anaconda.org', 'repo.anaconda.com'],
  crates: ['crates.io', 'index.crates.io', 'static.crates.io', 'static.rust-lang.org'],
  go: ['proxy.golang.org', 'sum.golang.org'],
  rubygems: ['rubygems.org', 'index.rubygems.org'],
  maven: ['repo.maven.apache.org', 'repo1.maven.org', 'plugins.gradle.org', 'plugins-artifacts.gradle.org'],
  nuget: ['api.nuget.org'],
  apt: ['deb.debian.org', 'security.debian.org', 'archive.ubuntu.com', '*.archive.ubuntu.com', 'security.ubuntu.com'],
  github: ['github.com', 'api.github.com', 'codeload.github.com', 'ssh.github.com', '*.githubusercontent.com'],
  gitlab: ['gitlab.com', 'altssh.gitlab.com'],
  bitbucket: ['bitbucket.org', 'api.bitbucket.org'],
} satisfies Record<string, string[]>

export type Preset = keyof typeof PRESETS

export function isPreset(name: string): name is Preset {
  return Object.hasOwn(PRESETS, name)
}
