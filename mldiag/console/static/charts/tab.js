// A run's Charts tab.
import { thisRun } from "../dom.js";
import { Board, runOf } from "./board.js";
import { showBoard } from "./page.js";
import { showStep } from "./step.js";
import { View } from "./view.js";

const board = new Board(new View());
showBoard(board);
showStep(board);
board.setRuns([runOf(thisRun().run, document.getElementById("charts").dataset.attempt)]);
