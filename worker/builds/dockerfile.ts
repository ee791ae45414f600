import { DockerfileParser } from 'dockerfile-ast'

/** buildah's line before each step. The stage is left out when there is only one. */
export const STEP = /^(?:\[(\d+)\/\d+\] )?STEP (\d+)\/\d+: /

/** Drops a byte order mark and carriage returns, which would end up in commands and here-documents. */
export function cleanText(text: string): string {
  return text.replace(/^\uFEFF/, '').replaceAll(/\r\n?/g, '\n')
}

/** For each stage, the lines on which its instructions begin. */
export function linesOfStages(dockerfile: string): number[][] {
  const stages: number[][] = []
  for (const instruction of DockerfileParser.parse(dockerfile).getInstructions()) {
    if (instruction.getKeyword() === 'FROM') stages.push([])
    stages.at(-1)?.push(instruction.getRange().start.line + 1)
  }
  return stages
}

/** Takes a line that matches `STEP`. */
export function lineOfStep(dockerfile: string, mark: string): number | null {
  const [, stage = 1, number] = STEP.exec(mark) ?? []
  return linesOfStages(dockerfile)[Number(stage) - 1]?.[Number(number) - 1] ?? null
}
