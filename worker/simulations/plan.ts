// The runs that a simulation consists of, free of effects.
import { isObject } from '../../protocol/json.ts'
import { type CreateRun, Guardrails } from '../../protocol/runs.ts'
import type { CreateSimulation, Trial } from '../../protocol/simulations.ts'

export type Place = Pick<Trial, 'variant' | 'case' | 'repeat'>

/** Without any of these, the checkpoint that it names is all that its runs need. */
export function needsSetup({ run: { sandbox, files }, setup }: CreateSimulation): boolean {
  return !sandbox.checkpoint || Boolean(setup ?? sandbox.source ?? sandbox.mounts) || Object.keys(files).length > 0
}

/** The set-up is the user's own, so it is traced and not restrained. */
export function setupRunOf({ run, setup = {} }: CreateSimulation): CreateRun {
  const { cmd = 'true', user = run.user, network = run.sandbox.network, maxSeconds } = setup
  return {
    ...run,
    cmd,
    user,
    sandbox: { ...run.sandbox, network, ephemeral: false },
    guardrails: Guardrails.parse({ maxSeconds, writablePaths: ['/'], warnOnly: ['network', 'sudo'] }),
    keepSandbox: true,
    webhook: undefined,
  }
}

/** Objects are laid over each other key by key. Anything else replaces what is below it. */
function layered(inputs: unknown[]): unknown {
  const lay = (below: unknown, input: unknown): unknown =>
    isObject(below) && isObject(input) ? { ...below, ...input } : input
  return inputs.filter((input) => input !== undefined).reduce(lay, {})
}

/** The variants take turns, so that a simulation which is cut short has as many runs of each. */
export function trialOf(
  simulation: CreateSimulation,
  index: number,
  checkpoint: string,
): { place: Place; run: CreateRun } {
  const { run, variants, cases } = simulation
  const caseIndex = Math.floor(index / variants.length) % cases.length
  const [variant, given] = [variants[index % variants.length], cases[caseIndex]]
  if (!variant || !given) throw new Error(`a simulation has no run ${index}`)
  const repeat = Math.floor(index / variants.length / cases.length) + 1
  const { validator } = run.guardrails
  const stdin = given.expected === undefined ? validator?.stdin : JSON.stringify(given.expected)
  // The checkpoint has the workspace, the files and copies of the volumes.
  const { source: _, mounts: __, template: ___, network, ...sandbox } = run.sandbox
  return {
    place: { variant: variant.name, case: given.name ?? String(caseIndex + 1), repeat },
    run: {
      ...run,
      sandbox: { ...sandbox, checkpoint, network: variant.network ?? network },
      cmd: variant.cmd ?? run.cmd,
      env: { ...run.env, ...given.env, ...variant.env },
      input: layered([run.input, given.input, variant.input]),
      files: {},
      guardrails: { ...run.guardrails, validator: validator && { ...validator, stdin } },
    },
  }
}

/** Which part of the budget the runs so far have used up, or null. */
export function spentPartOf(
  { maxSeconds, maxRequests, maxCpuSeconds }: CreateSimulation['budget'],
  trials: Trial[],
  elapsedMs: number,
): string | null {
  const sum = (pick: (trial: Trial) => number): number => trials.reduce((total, trial) => total + pick(trial), 0)
  if (elapsedMs / 1000 >= (maxSeconds ?? Infinity)) return 'maxSeconds'
  if (sum(({ requests }) => requests) >= (maxRequests ?? Infinity)) return 'maxRequests'
  return sum(({ usage }) => usage?.activeCpuMs ?? 0) / 1000 >= (maxCpuSeconds ?? Infinity) ? 'maxCpuSeconds' : null
}
