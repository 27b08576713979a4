//! Asks owners to partition their inputs, so that each card reads only its own partition.

use super::distribution::{DistributedPlan, Distribution};
use super::stream::{OwnerStream, SharedTable};
use super::{DistributedPlanner, PartitionSeed, derive_partitioner};
use crate::context::{Result, to_page_number};
use crate::row;
use alloc::vec;
use alloc::vec::Vec;
use strongroom_protocol::block::{BlockLayout, TextCapacity};
use strongroom_protocol::cluster::{
    PartitionRequest, PartitionSetId, Partitioning, derive_partition_key,
};
use strongroom_protocol::expr::ColumnId;
use strongroom_protocol::link::JobError;
use strongroom_protocol::logical_plan::{Attribute, LogicalPlan, Operator, ScanSource};
use strongroom_protocol::message::DataError;

/// The memory in which an owner counts duplicate rows.
const PRE_AGGREGATION_BYTES: usize = 16 << 20;

/// The maximum factor by which multibyte text can increase a partition's page count.
const MAX_TEXT_EXPANSION: u64 = 8;

/// One partitioning of an input, and the shared table that holds it.
pub(super) struct SealedInput {
    request: (u16, Partitioning, PartitionSeed),
    table_index: u16,
    /// Set if a partition overflowed. It is a data error of every query that reads the table.
    data_error: Option<DataError>,
}

pub(super) fn create_scan(index: u16, columns: Vec<Attribute>) -> LogicalPlan {
    Operator::Scan { source: ScanSource::Input(index), columns }.with_inputs([])
}

/// Returns the column of input number `input` that `operator` passes through as `column`, if there
/// is one.
pub(super) fn find_source_column(
    operator: &Operator,
    input: usize,
    column: ColumnId,
) -> Option<ColumnId> {
    match operator {
        Operator::Project(columns) => columns.iter().find(|(id, _)| *id == column)?.1.as_column(),
        Operator::Union(columns) => Some(columns.iter().find(|(id, _)| *id == column)?.1[input]),
        _ => Some(column),
    }
}

/// Returns each input that `rel` scans, with the indexes of `columns` in it. `None` unless `rel`
/// only passes those columns through.
fn trace_to_inputs(rel: &LogicalPlan, columns: &[ColumnId]) -> Option<Vec<(u16, Vec<u16>)>> {
    match &rel.operator {
        Operator::Scan { source: ScanSource::Input(index), columns: attrs } => Some(vec![(
            *index,
            columns.iter().map(|&id| row::find_column_index(attrs, id) as u16).collect(),
        )]),
        Operator::Project(_) | Operator::Union(_) => {
            let visit_input = |(index, input)| {
                let columns =
                    columns.iter().map(|&id| find_source_column(&rel.operator, index, id));
                trace_to_inputs(input, &columns.collect::<Option<Vec<_>>>()?)
            };
            Some(
                rel.inputs
                    .iter()
                    .enumerate()
                    .map(visit_input)
                    .collect::<Option<Vec<_>>>()?
                    .concat(),
            )
        }
        _ => None,
    }
}

impl DistributedPlanner<'_, '_, '_> {
    pub(super) fn register_shared_table(&mut self, shared: SharedTable) -> Result<u16> {
        let index = self.coordinator.plan.inputs.len() + self.coordinator.shared_tables.len();
        let index = index.try_into().map_err(|_| JobError::Limit)?;
        self.coordinator.shared_tables.insert(index, shared);
        Ok(index)
    }

    fn get_max_input_rows(&self, input: u16) -> u64 {
        let (layout, pages) = self.create_physical_planner().get_input_layout(input);
        layout.get_max_rows(pages)
    }

    pub(super) fn plan_input_scan(&self, input: u16, columns: &[Attribute]) -> DistributedPlan {
        let plan = self.coordinator.plan;
        let rows = self.get_max_input_rows(input);
        let limit = |(index, attr): (usize, &Attribute)| {
            Some((attr.id, plan.get_key_limit(&plan.inputs[usize::from(input)], index)?))
        };
        let limits = columns.iter().enumerate().filter_map(limit).collect();
        DistributedPlan {
            rel: create_scan(input, columns.into()),
            distribution: Distribution::AtSource,
            max_rows: rows,
            max_rows_per_key: limits,
        }
    }

    /// Returns the shared table index of `input` under `partitioning` and `seed`. The owner is
    /// asked only once for each combination.
    pub(super) fn request_partitioning(
        &mut self,
        input: u16,
        partitioning: Partitioning,
        seed: PartitionSeed,
    ) -> Result<u16> {
        let request = (input, partitioning.clone(), seed);
        if let Some(sealed) =
            self.coordinator.sealed_inputs.iter().find(|sealed| sealed.request == request)
        {
            self.context.data_error = self.context.data_error.or(sealed.data_error);
            return Ok(sealed.table_index);
        }
        let plan = self.coordinator.plan;
        let partitioner = derive_partitioner(&self.coordinator.partitioner, seed);
        let key = self.coordinator.key_generator.generate_key();
        let declared = &plan.inputs[usize::from(input)];
        let text_capacity = TextCapacity::for_size(declared.max_rows);
        let layout = BlockLayout::new(
            &partitioning.get_stream_attributes(&plan.get_input_attributes(declared)),
            text_capacity,
        );
        let partition_count = partitioning.get_partition_count(&partitioner);
        let (rows, claimed_partitioning) = match partitioning {
            Partitioning::Broadcast | Partitioning::RoundRobin => {
                (self.get_max_input_rows(input).div_ceil(partition_count.into()), None)
            }
            Partitioning::Hash { column, capacity: rows } => (rows, Some((column, partitioner))),
            Partitioning::PreAggregated { capacity: rows, .. } => (rows, None),
        };
        let number =
            u16::try_from(self.coordinator.sealed_inputs.len() + 1).map_err(|_| JobError::Limit)?;
        let partition_request = PartitionRequest { input, partitioning, partitioner, key };
        let response =
            self.context.pages.get_cluster()?.request_partitioning(&partition_request)?;
        let has_overflowed = response.has_overflowed;
        let origin = OwnerStream {
            party: declared.party,
            partition_set: PartitionSetId { input, number, partition_count, has_overflowed },
            has_page_checksum: plan.is_scanned_once(input),
            pre_aggregated_columns: match partition_request.partitioning {
                Partitioning::PreAggregated { columns, .. } => Some(columns),
                _ => None,
            },
        };
        let min_pages = layout.count_pages(rows);
        let pages = response.page_count;
        if !(min_pages..=min_pages * MAX_TEXT_EXPANSION).contains(&pages.into()) {
            return Err(JobError::Protocol);
        }
        for partition in 0..partition_count {
            let spill = self.context.bind_stream(&derive_partition_key(&key, partition), true)?;
            self.context.pages.get_cluster()?.store_party_records(
                input,
                spill.id,
                to_page_number(pages.into())?,
            )?;
        }
        let data_error = has_overflowed.then_some(DataError::KeyLimitExceeded);
        self.context.data_error = self.context.data_error.or(data_error);
        let max_rows = layout.get_max_rows(pages);
        let index = self.register_shared_table(SharedTable {
            writer_keys: vec![key],
            is_partitioned: partition_count > 1,
            page_count: pages,
            text_capacity,
            max_rows,
            claimed_partitioning,
            origin: Some(origin),
        })?;
        self.coordinator.sealed_inputs.push(SealedInput {
            request,
            table_index: index,
            data_error,
        });
        Ok(index)
    }

    /// Partitions rows that are still at their source: by hash of the `key` column, which must have
    /// a key limit, or else round-robin.
    pub(super) fn partition_at_source(
        &mut self,
        mut distributed: DistributedPlan,
        key: Option<(ColumnId, PartitionSeed)>,
    ) -> Result<DistributedPlan> {
        let (key, seed) = key.unzip();
        let seed = seed.unwrap_or(0);
        if distributed.distribution == Distribution::AtSource {
            distributed.max_rows = self.partition_inputs(&mut distributed.rel, key, seed)?;
            distributed.distribution =
                Distribution::HashPartitioned(key.into_iter().collect(), seed);
        }
        Ok(distributed)
    }

    /// Returns the maximum row count of a partition.
    fn partition_inputs(
        &mut self,
        LogicalPlan { operator, inputs }: &mut LogicalPlan,
        key: Option<ColumnId>,
        seed: PartitionSeed,
    ) -> Result<u64> {
        let Operator::Scan { source: ScanSource::Input(index), columns } = operator else {
            let visit_input = |(index, input)| {
                self.partition_inputs(
                    input,
                    key.and_then(|key| find_source_column(operator, index, key)),
                    seed,
                )
            };
            return inputs.iter_mut().enumerate().map(visit_input).sum();
        };
        let create_hash_partitioning = |key| {
            let DistributedPlan { max_rows: rows, max_rows_per_key: limits, .. } =
                self.plan_input_scan(*index, columns);
            Partitioning::Hash {
                column: row::find_column_index(columns, key) as u16,
                capacity: self
                    .coordinator
                    .partitioner
                    .compute_partition_capacity(rows, limits[&key]),
            }
        };
        *index = self.request_partitioning(
            *index,
            key.map_or(Partitioning::RoundRobin, create_hash_partitioning),
            seed,
        )?;
        Ok(self.coordinator.shared_tables[index].max_rows)
    }

    /// Asks owners to hash-partition `columns` and merge duplicate rows, with their multiplicity in
    /// `count`. Returns a scan, and the maximum number of duplicates that remain of one row.
    pub(super) fn request_pre_aggregation(
        &mut self,
        distributed: &DistributedPlan,
        columns: &[ColumnId],
        count: ColumnId,
    ) -> Result<Option<(LogicalPlan, u64)>> {
        let Some(origins) = trace_to_inputs(&distributed.rel, columns)
            .filter(|_| distributed.distribution == Distribution::AtSource)
        else {
            return Ok(None);
        };
        // A checksum covers whole rows, so the streams must have each column exactly once.
        let is_permutation = |(input, columns): &(u16, Vec<u16>)| {
            let column_count =
                self.create_physical_planner().get_input_layout(*input).0.get_attributes().len()
                    as u16;
            columns.len() == column_count.into() && (0..column_count).all(|i| columns.contains(&i))
        };
        if !origins.iter().all(is_permutation) {
            return Ok(None);
        }
        let mut union: Vec<_> =
            columns.iter().chain([&count]).map(|&id| (id, Vec::new())).collect();
        let plan = self.coordinator.plan;
        let mut scans = Vec::new();
        let mut limit = 0;
        for (input, columns) in origins {
            let attrs = plan.get_input_attributes(&plan.inputs[usize::from(input)]);
            let max_rows = self.get_max_input_rows(input);
            let run_rows = (PRE_AGGREGATION_BYTES / (row::get_row_bytes(&attrs) + 32)) as u64;
            let partitioning = Partitioning::PreAggregated {
                columns,
                run_length: run_rows,
                capacity: self
                    .coordinator
                    .partitioner
                    .compute_partition_capacity(max_rows, max_rows.div_ceil(run_rows)),
            };
            let mut attrs = partitioning.get_stream_attributes(&attrs);
            for (attr, (_, sources)) in attrs.iter_mut().zip(&mut union) {
                attr.id = *sources.push_mut(self.allocate_column_id());
            }
            scans.push(create_scan(self.request_partitioning(input, partitioning, 0)?, attrs));
            limit += max_rows.div_ceil(run_rows);
        }
        Ok(Some((Operator::Union(union).with_inputs(scans), limit)))
    }
}
