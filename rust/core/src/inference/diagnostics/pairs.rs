//! The two-way tables of all pairs of items.

use super::starts;
use crate::data::responses::Responses;
use crate::math::error::Result;
use crate::math::tasks::{Interrupt, in_order};
use crate::model::Model;

/// Each task takes every so many items, and reads all the examinees for their rows of the table.
const TASKS: usize = 8;

/// The weight of one group's examinees with each two scores: a symmetric table, with the items' scores
/// end to end along both sides.
pub fn cross_table(
    model: &Model,
    responses: &Responses,
    group: usize,
    interrupt: &Interrupt,
) -> Result<Vec<f64>> {
    responses.check(model, 0..responses.rows())?;
    let starts = starts((0..model.items.len()).map(|item| model.categories(item)));
    let side = starts[model.items.len()];
    let members = (0..responses.rows()).filter(|&row| responses.group(row) == group && responses.counts(row));
    let members: Vec<u32> = members.map(|row| row as u32).collect();
    let work = |&task: &usize| {
        let mut rows = vec![Vec::new(); side];
        let mut scores = Vec::new();
        let mut places = Vec::new();
        for members in members.chunks(4096) {
            interrupt.check()?;
            for &member in members {
                let weight = responses.weight(member as usize);
                places.clear();
                responses.record(member as usize).responses(&mut scores).for_each(|(item, x)| {
                    let place = starts[item] + x;
                    places.push(place);
                    if item % TASKS == task {
                        let row = &mut rows[place];
                        row.resize(place + 1, 0.0);
                        places.iter().for_each(|&other| row[other] += weight);
                    }
                });
            }
        }
        Ok(rows)
    };
    let mut table = vec![0.0; side * side];
    in_order(&Vec::from_iter(0..TASKS), side * side / 2, interrupt, work, |_, rows| {
        for (i, row) in rows.iter().enumerate() {
            for (j, &weight) in row.iter().enumerate() {
                table[i * side + j] = weight;
                table[j * side + i] = weight;
            }
        }
    })?;
    Ok(table)
}
